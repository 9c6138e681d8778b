// The figures of a call as plain data, which `Result` unpacks only when it is asked to.
// Pickles hold these tuples, so new figures go at their ends, in the order of their declarations in _results.py.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>

#include <span>

#include "flashkmeans/kmeans.hpp"

namespace flashkmeans::python {

namespace nb = nanobind;

template <class T>
nb::bytes bytes_of(std::span<const T> values) {
  return nb::bytes(reinterpret_cast<const char*>(values.data()), values.size_bytes());
}

inline nb::tuple describe(const MemoryPlan& memory) {
  return nb::make_tuple(memory.device, memory.block_rows, memory.resident_rows, memory.cached_rows,
                        memory.streamed_rows, memory.device_bytes, memory.host_bytes);
}

inline nb::tuple describe(const Result& result) {
  nb::list problems;
  for (const Summary& problem : result.problems) {
    problems.append(nb::make_tuple(problem.inertia, problem.iterations, problem.converged,
                                   bytes_of<IterationStats>(problem.history)));
  }
  const Timings& seconds = result.seconds;
  return nb::make_tuple(problems, describe(result.memory),
                        nb::make_tuple(seconds.checking, seconds.seeding, seconds.iterating, seconds.labelling,
                                       bytes_of<double>(seconds.iterations)));
}

}  // namespace flashkmeans::python
