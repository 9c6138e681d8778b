#pragma once

#include <nanobind/nanobind.h>

#include "flashkmeans/resources.hpp"

namespace flashkmeans::python {

namespace nb = nanobind;

/// Passes the library's sums on to the `Ranks` of _ranks.py. Without any, it is a group of one.
class RankRelay final : public Communicator {
 public:
  /// For the next call, which `ranks` must outlive. It may be None.
  void join(nb::handle ranks) {
    ranks_ = ranks;
    rank_ = ranks.is_none() ? 0 : nb::cast<int>(ranks.attr("rank"));
    size_ = ranks.is_none() ? 1 : nb::cast<int>(ranks.attr("size"));
  }

  [[nodiscard]] int rank() const override { return rank_; }
  [[nodiscard]] int size() const override { return size_; }

  void sum(std::span<int64_t> values, Location /*location*/) override {
    const nb::gil_scoped_acquire gil;
    const auto bytes = static_cast<Py_ssize_t>(values.size_bytes());
    const nb::object words =
        nb::steal(PyMemoryView_FromMemory(reinterpret_cast<char*>(values.data()), bytes, PyBUF_WRITE));
    if (!words.is_valid()) throw nb::python_error();
    ranks_.attr("sum")(words);
  }

 private:
  nb::handle ranks_;
  int rank_ = 0;
  int size_ = 1;
};

}  // namespace flashkmeans::python
