// Weka's ARFF: lines that declare each column's name and type, then rows.
#pragma once

#include <optional>
#include <string>

#include "io/formats/text/sample.hpp"

namespace flashkmeans::io::text {

/// If the text is ARFF, moves the reader to its first row and returns the table that it declares.
std::optional<Sample> take_arff_sample(TextReader& reader, const TextOptions& options, const std::string& path);

}  // namespace flashkmeans::io::text
