// Values as people write and read them.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "flashkmeans/quantizers.hpp"
#include "io/text.hpp"

namespace flashkmeans::cli {

using io::concat;

/// Wrong usage, which ends the program with status 2.
template <class... Pieces>
[[noreturn]] void misuse(const Pieces&... pieces) {
  throw Error(ErrorCode::invalid_argument, concat(pieces...));
}

template <class T, size_t N>
using Names = std::array<std::pair<std::string_view, T>, N>;

constexpr Names<Metric, 3> kMetrics = {{{"l2", Metric::l2}, {"cosine", Metric::cosine}, {"dot", Metric::dot}}};
constexpr Names<bool, 2> kMethods = {{{"lloyd", false}, {"minibatch", true}}};
constexpr Names<Init, 2> kInits = {{{"kmeans++", Init::kmeans_plus_plus}, {"random", Init::random}}};
constexpr Names<EmptyClusters, 2> kEmptyRules = {
    {{"farthest", EmptyClusters::farthest}, {"keep", EmptyClusters::keep}}};
constexpr Names<QuantizerKind, 2> kQuantizerKinds = {
    {{"product", QuantizerKind::product}, {"residual", QuantizerKind::residual}}};

template <class T, size_t N>
std::string name_in(const Names<T, N>& names, T value) {
  return std::string(std::ranges::find(names, value, &std::pair<std::string_view, T>::second)->first);
}

template <class T, size_t N>
std::optional<T> value_in(const Names<T, N>& names, std::string_view name) {
  const auto found = std::ranges::find(names, name, &std::pair<std::string_view, T>::first);
  return found == names.end() ? std::nullopt : std::optional(found->second);
}

// Each of these calls `misuse` with what it expected.

/// "1000000", "1_000_000" or "1e6".
int64_t parse_count(std::string_view text, int64_t least, int64_t most);
uint64_t parse_seed(std::string_view text);
double parse_real(std::string_view text, double least, double most);
/// "10%" or "0.5%".
double parse_percent(std::string_view text);
/// "64M", "1.5G" or "8GiB", all in powers of 1024, or plain bytes.
int64_t parse_size(std::string_view text);

/// The candidate that `word` is probably a slip for, or nothing.
std::string nearest_word(std::string_view word, std::span<const std::string> candidates);

/// "1,000,000".
std::string count_text(int64_t count);
/// "1 row" or "2 rows".
std::string count_text(int64_t count, std::string_view noun);
/// "1.5 GiB".
std::string size_text(int64_t bytes);
/// "12 ms", "3.4 s", "2 min 05 s" or "1 h 12 min".
std::string duration_text(double seconds);
/// With this many significant digits.
std::string number_text(double value, int digits);
/// With this many digits after the point.
std::string fixed_text(double value, int decimals);
std::vector<std::string> split(const std::string& text, char separator);
std::string joined(std::span<const std::string> words, std::string_view separator);
/// Quoted, where a shell would need it.
std::string shell_word(std::string_view word);

}  // namespace flashkmeans::cli
