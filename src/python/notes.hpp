#pragma once

#include <nanobind/nanobind.h>

#include "api/devices.hpp"

namespace flashkmeans::python {

/// Warns of what the library has noted about its devices. It takes the GIL only if there is something.
inline void warn_of_notes() {
  for (const std::string& note : api::take_notes()) {
    const nanobind::gil_scoped_acquire gil;
    if (PyErr_WarnEx(PyExc_RuntimeWarning, note.c_str(), 1) != 0) throw nanobind::python_error();
  }
}

}  // namespace flashkmeans::python
