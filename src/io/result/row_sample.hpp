#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <mutex>
#include <span>
#include <vector>

#include "io/result/forwarding_source.hpp"

namespace flashkmeans::io {

/// Passes a source through, and keeps some evenly spread rows as they go by. Fetching them afterwards could mean
/// decoding a whole chunk for each.
class RowSample final : public ForwardingSource {
 public:
  /// Wide rows make the sample smaller than `most`. `number_of` gives a row's number in the result.
  RowSample(const RowSource& source, int64_t most, const std::function<int64_t(int64_t)>& number_of = std::identity());
  /// What a sample and its labels take.
  static int64_t memory_for(const RowSource& source, int64_t most);

  void read(int64_t first, int64_t count, void* out) const override;

  /// The sampled rows' numbers, ascending.
  [[nodiscard]] std::span<const int64_t> numbers() const { return numbers_; }
  /// The index in `numbers` of the first sampled row at or after `row`.
  [[nodiscard]] int64_t index_from(int64_t row) const;
  /// The sampled rows with indices in [begin, end). Those that have not gone by are read now.
  [[nodiscard]] std::vector<double> values(int64_t begin, int64_t end) const;

 private:
  int64_t row_bytes_;
  std::vector<int64_t> source_rows_;
  std::vector<int64_t> numbers_;
  mutable std::mutex mutex_;
  mutable std::vector<std::byte> kept_;
  mutable std::vector<bool> seen_;
};

}  // namespace flashkmeans::io
