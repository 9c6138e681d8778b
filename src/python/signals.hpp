#pragma once

#include <nanobind/nanobind.h>

#include <chrono>
#include <thread>

namespace flashkmeans::python {

/// Lets Python handle signals during work that released the GIL. What a handler raises passes through that work.
class SignalCheck {
 public:
  void operator()() {
    // Taking the GIL can cost milliseconds when other threads are busy, so short calls never do.
    if (std::this_thread::get_id() != caller_ || Clock::now() - last_look_ < std::chrono::milliseconds(50)) return;
    const nanobind::gil_scoped_acquire gil;
    last_look_ = Clock::now();
    if (PyErr_CheckSignals() != 0) throw nanobind::python_error();
  }

 private:
  using Clock = std::chrono::steady_clock;
  std::thread::id caller_ = std::this_thread::get_id();
  Clock::time_point last_look_ = Clock::now();
};

}  // namespace flashkmeans::python
