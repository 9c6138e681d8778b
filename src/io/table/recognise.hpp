#pragma once

#include <string>

namespace flashkmeans::io {

/// Whether the file's extension, or without one its content, is that of a Parquet or Arrow file.
bool is_table(const std::string& path);

}  // namespace flashkmeans::io
