// Names and numbers as the page shows them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace flashkmeans::report {

/// Safe as element text and in a quoted attribute. Control characters and invalid UTF-8 become U+FFFD.
[[nodiscard]] std::string escaped(std::string_view bytes);
/// Escaped, and cut off with an ellipsis after this many bytes.
[[nodiscard]] std::string shortened(std::string_view bytes, size_t most);

[[nodiscard]] std::string grouped(int64_t count);                         ///< 1,234,567
[[nodiscard]] std::string counted(int64_t count, std::string_view noun);  ///< 1 row, 2 rows
[[nodiscard]] std::string compact(double value, int digits = 3);          ///< 1.23M
[[nodiscard]] std::string percent(double share);

}  // namespace flashkmeans::report
