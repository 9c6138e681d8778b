// What the parts of flashkmeans._files share.
#pragma once

#include <nanobind/nanobind.h>

#include <span>
#include <string>
#include <vector>

#include "io/input.hpp"

namespace flashkmeans::python {

namespace nb = nanobind;

// Names in files need not be UTF-8. As in Python's own file names, other bytes survive the round trip.
nb::object decoded(const std::string& text);
nb::list decoded(std::span<const std::string> texts);
/// From `str` or `bytes`.
std::string encoded(nb::handle text);
std::vector<std::string> each_encoded(nb::handle texts);

nb::list describe(std::span<const io::Shard> shards);

void bind_quantizer_files(nb::module_& module);
void bind_result_files(nb::module_& module);

}  // namespace flashkmeans::python
