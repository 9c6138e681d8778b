#pragma once

#include "tables/library.hpp"
#include "tables/parquet_map.hpp"
#include "tables/parquet_rows.hpp"
#include "tables/parts.hpp"
#include "tables/schema.hpp"

namespace flashkmeans::tables {

/// Reads rows from anywhere in a Parquet file. A read decodes only the pages that hold its rows, one at a time, so
/// neither its time nor its memory depends on the size of a row group.
class ParquetValues final : public Values {
 public:
  /// `fixed_length` is as in `Column`.
  ParquetValues(std::string path, const parquet::FileMetaData& footer, std::span<const Place> places,
                int64_t fixed_length, bool expect_flaws);
  ~ParquetValues() override { RecentMaps::instance().forget(serial_); }

  void read(size_t nth, int64_t first, int64_t count, void* out, std::vector<Flaw>& flaws) const override;

 private:
  struct Position {
    size_t group = 0;
    size_t nth = 0;
    int64_t row = 0;  ///< Within the group.
  };
  /// A thread's place. All files share these.
  struct Cursor {
    uint64_t owner = 0;
    std::shared_ptr<arrow::io::ReadableFile> file;
    std::shared_ptr<ParquetMap> map;
    std::optional<Position> at;  ///< None while it moves, so that a failure leaves no half-way state.
    bool is_assumed = false;     ///< `at` is right only if the rows before it have the column's length.
    PageBuffers buffers;
    RowWalker walker;
  };

  void attach(Cursor& cursor) const;
  static ChunkSource source(Cursor& cursor, const Position& position);
  void start(Cursor& cursor, const Position& position, std::span<const Page> pages, size_t page) const;
  std::shared_ptr<const PageList> pages_of(Cursor& cursor, const Position& position, bool must_count) const;
  void count_rows(Cursor& cursor, const Position& position, std::vector<Page>& pages) const;
  int64_t approach(Cursor& cursor, const Position& target, bool must_count) const;
  bool walk(Cursor& cursor, int64_t first, int64_t count, std::byte* out, std::vector<Flaw>* flaws) const;
  void read_in_group(Cursor& cursor, const Position& from, int64_t count, std::byte* out,
                     std::vector<Flaw>& flaws) const;
  int64_t usual_length(Cursor& cursor) const;
  void measure(Cursor& cursor);

  std::string path_;
  std::vector<int> leaves_;
  arrow::DataTypeVector items_;
  bool expect_flaws_;
  uint64_t serial_ = new_serial();
  std::shared_ptr<io::Pool<Cursor>> cursors_ = io::Pool<Cursor>::shared();
};

}  // namespace flashkmeans::tables
