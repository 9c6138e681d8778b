#pragma once

#include <string_view>
#include <vector>

#include "io/formats/spill.hpp"
#include "io/ids.hpp"

namespace flashkmeans::io {

/// The ids of a file that can only be read in order. They are integers if every one reads back as the same text.
class SpilledIds final : public Ids {
 public:
  /// The last two are as for `Spill`.
  SpilledIds(std::string column_name, const std::string& source, int64_t memory_budget);

  void add(std::string_view id);
  /// Call it after the last `add`.
  void flush();
  void read(int64_t first, std::span<std::string> out) const override;

 private:
  Spill bytes_;
  Spill bounds_;  ///< Where each id starts in `bytes_`, and where the last ends.
  std::string waiting_bytes_;
  std::vector<int64_t> waiting_bounds_ = {0};
};

}  // namespace flashkmeans::io
