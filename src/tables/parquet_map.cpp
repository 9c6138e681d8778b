#include "tables/parquet_map.hpp"

#include <pthread.h>

#include "tables/parts.hpp"

namespace flashkmeans::tables {
namespace {

/// A column's own descriptor points into the schema of the whole file.
parquet::ColumnDescriptor detached(const parquet::ColumnDescriptor& column) {
  return {
      parquet::schema::PrimitiveNode::Make(column.name(), column.schema_node()->repetition(), column.physical_type(),
                                           parquet::ConvertedType::NONE, column.type_length()),
      column.max_definition_level(), column.max_repetition_level()};
}

}  // namespace

std::vector<int64_t> row_group_starts(const parquet::FileMetaData& footer) {
  std::vector<int64_t> starts = {0};
  for (int group = 0; group < footer.num_row_groups(); ++group) {
    const int64_t rows = footer.RowGroup(group)->num_rows();
    if (rows < 0 || rows > INT64_MAX - starts.back()) throw std::runtime_error("its footer is damaged");
    starts.push_back(starts.back() + rows);
  }
  if (starts.back() != footer.num_rows()) throw std::runtime_error("its row groups do not add up to its rows");
  return starts;
}

ParquetMap::ParquetMap(const parquet::FileMetaData& footer, std::span<const int> leaves)
    : starts(row_group_starts(footer)) {
  constexpr int64_t kSmallPageBytes = 512 << 10;
  constexpr int64_t kBytesBesidePages = 256;
  for (const int leaf : leaves) columns.push_back(detached(*footer.schema()->Column(leaf)));
  bytes = kBytesBesidePages * (std::ssize(leaves) + 4);
  for (int group = 0; group < footer.num_row_groups(); ++group) {
    const auto stored = footer.RowGroup(group);
    for (const int leaf : leaves) {
      const Chunk& added = chunks.emplace_back(*stored->ColumnChunk(leaf), footer).chunk;
      if (added.levels < stored->num_rows()) throw std::runtime_error("a row group has fewer values than rows");
      bytes += kBytesBesidePages + (added.end - added.begin) / kSmallPageBytes * int64_t{sizeof(Page)};
    }
  }
}

RecentMaps& RecentMaps::instance() {
  // Never destroyed, since Python may drop an input after static objects have gone. A fork must not copy a held lock.
  static RecentMaps* const maps = [] {
    const auto unlock = [] { instance().mutex_.unlock(); };
    pthread_atfork([] { instance().mutex_.lock(); }, unlock, unlock);
    return new RecentMaps;
  }();
  return *maps;
}

std::shared_ptr<ParquetMap> RecentMaps::find(uint64_t owner) {
  const std::scoped_lock lock(mutex_);
  const auto place = places_.find(owner);
  if (place == places_.end()) return nullptr;
  entries_.splice(entries_.begin(), entries_, place->second);
  return entries_.front().second;
}

std::shared_ptr<ParquetMap> RecentMaps::keep(uint64_t owner, std::shared_ptr<ParquetMap> map) {
  constexpr int64_t kMostBytes = 8 << 20;
  constexpr size_t kFewestKept = 2;  // Reads that run side by side straddle two files.
  const std::scoped_lock lock(mutex_);
  if (const auto place = places_.find(owner); place != places_.end()) return place->second->second;
  bytes_ += map->bytes;
  places_[owner] = entries_.emplace(entries_.begin(), owner, std::move(map));
  while (bytes_ > kMostBytes && entries_.size() > kFewestKept) drop(std::prev(entries_.end()));
  return entries_.front().second;
}

void RecentMaps::forget(uint64_t owner) {
  const std::scoped_lock lock(mutex_);
  if (const auto place = places_.find(owner); place != places_.end()) drop(place->second);
}

void RecentMaps::drop(Entries::iterator entry) {
  bytes_ -= entry->second->bytes;
  places_.erase(entry->first);
  entries_.erase(entry);
}

}  // namespace flashkmeans::tables
