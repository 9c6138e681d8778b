// Where the rows of some columns lie in a Parquet file.
#pragma once

#include <parquet/file_reader.h>

#include <deque>
#include <list>
#include <mutex>
#include <unordered_map>

#include "tables/parquet_pages.hpp"

namespace flashkmeans::tables {

/// The first row of each row group, and then the number of rows.
std::vector<int64_t> row_group_starts(const parquet::FileMetaData& footer);

struct PageList {
  std::vector<Page> pages;
  bool is_counted = false;  ///< The rows were walked. Otherwise each is assumed to have the column's length.
};

/// The little that a read needs of the footer, which is far larger.
struct ParquetMap {
  struct MappedChunk {
    MappedChunk(const parquet::ColumnChunkMetaData& stored, const parquet::FileMetaData& file) : chunk(stored, file) {}
    Chunk chunk;
    std::mutex listing;
    std::shared_ptr<const PageList> list;  ///< Made by the first read that starts within the chunk.
  };

  ParquetMap(const parquet::FileMetaData& footer, std::span<const int> leaves);
  MappedChunk& chunk(size_t group, size_t nth) { return chunks[group * columns.size() + nth]; }

  std::vector<int64_t> starts;
  std::vector<parquet::ColumnDescriptor> columns;
  std::deque<MappedChunk> chunks;
  int64_t bytes = 0;  ///< An estimate, with all pages listed.
};

/// The maps that were used last, so that memory does not grow with the number of files.
class RecentMaps {
 public:
  static RecentMaps& instance();
  /// Null if it was never kept, or has been dropped.
  std::shared_ptr<ParquetMap> find(uint64_t owner);
  /// Returns the map that is kept, which is another if a second thread was quicker.
  std::shared_ptr<ParquetMap> keep(uint64_t owner, std::shared_ptr<ParquetMap> map);
  void forget(uint64_t owner);

 private:
  using Entries = std::list<std::pair<uint64_t, std::shared_ptr<ParquetMap>>>;
  void drop(Entries::iterator entry);

  std::mutex mutex_;
  Entries entries_;  ///< The most recent first.
  std::unordered_map<uint64_t, Entries::iterator> places_;
  int64_t bytes_ = 0;
};

}  // namespace flashkmeans::tables
