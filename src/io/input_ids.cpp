// The ids of all shards as one column.
#include <algorithm>

#include "io/input.hpp"
#include "io/table/arrow.hpp"

namespace flashkmeans::io {

std::optional<IdType> Input::common_id_type() const {
  std::optional<IdType> common;
  for (const auto& matrix : matrices_) {
    if (matrix->info.rows == 0) continue;
    if (!matrix->info.ids) return std::nullopt;
    const IdType& own = matrix->info.ids->type;
    if (!common) common = own;
    if (*common == own) continue;
    const bool are_integers = common->kind == IdKind::integer && own.kind == IdKind::integer;
    common = {are_integers ? IdKind::integer : IdKind::text, {}};
  }
  return common;
}

std::vector<IdRange> Input::id_ranges(int64_t first, int64_t count) const {
  std::vector<IdRange> ranges;
  for (const int64_t end = first + count; has_ids() && first < end; first += ranges.back().count) {
    const size_t shard = shard_of(first);
    const int64_t own_row = first - shards_[shard].first_row;
    ranges.push_back({matrices_[shard]->info.ids.get(), own_row, std::min(end - first, shards_[shard].rows - own_row)});
  }
  return ranges;
}

std::vector<std::string> Input::id_texts(std::span<const int64_t> rows) const {
  std::vector<std::string> texts(rows.size());
  for (size_t index = 0; index < rows.size(); ++index) {
    const File& file = *matrices_[shard_of(rows[index])]->info.files.front();
    for (const IdRange& range : id_ranges(rows[index], 1)) {
      through_arrow(file, [&] { range.ids->read(range.first, {&texts[index], 1}); });
    }
  }
  return texts;
}

}  // namespace flashkmeans::io
