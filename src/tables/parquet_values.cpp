#include "tables/parquet_values.hpp"

#include <arrow/util/compression.h>

#include <algorithm>

#include "base/portable.hpp"

namespace flashkmeans::tables {
namespace {

[[noreturn]] void throw_too_few_rows() { throw std::runtime_error("a row group has fewer rows than its footer says"); }

size_t page_of(const PageList& list, int64_t row) {
  return std::ranges::upper_bound(list.pages, row, {}, &Page::first_row) - list.pages.begin() - 1;
}

}  // namespace

ParquetValues::ParquetValues(std::string path, const parquet::FileMetaData& footer, std::span<const Place> places,
                             int64_t fixed_length, bool expect_flaws)
    : path_(std::move(path)), expect_flaws_(expect_flaws) {
  for (const Place& place : places) {
    leaves_.push_back(place.leaf);
    items_.push_back(place.item);
  }
  RecentMaps::instance().keep(serial_, std::make_shared<ParquetMap>(footer, leaves_));
  const auto cursor = cursors_->borrow();
  attach(*cursor);
  length = fixed_length > 0 ? fixed_length : usual_length(*cursor);
  if (length > 0) measure(*cursor);
}

void ParquetValues::attach(Cursor& cursor) const {
  if (cursor.owner == serial_) return;
  cursor.owner = 0;
  cursor.at.reset();
  cursor.file = checked(arrow::io::ReadableFile::Open(path_, allocator()));
  RecentMaps& maps = RecentMaps::instance();
  cursor.map = maps.find(serial_);
  if (!cursor.map) {
    const auto footer = parquet::ParquetFileReader::Open(cursor.file, reader_properties())->metadata();
    cursor.map = maps.keep(serial_, std::make_shared<ParquetMap>(*footer, leaves_));
  }
  cursor.owner = serial_;
}

ChunkSource ParquetValues::source(Cursor& cursor, const Position& position) {
  return {cursor.file, cursor.map->chunk(position.group, position.nth).chunk, cursor.map->columns[position.nth],
          cursor.buffers};
}

void ParquetValues::start(Cursor& cursor, const Position& position, std::span<const Page> pages, size_t page) const {
  const ChunkSource chunk = source(cursor, position);
  cursor.walker.start(chunk.column, *items_[position.nth], read_pages(chunk, pages, page));
}

/// A page's header counts levels, not rows. If the footer's counts fit rows of one length, that length gives the rows.
std::shared_ptr<const PageList> ParquetValues::pages_of(Cursor& cursor, const Position& position,
                                                        bool must_count) const {
  ParquetMap::MappedChunk& mapped = cursor.map->chunk(position.group, position.nth);
  const std::scoped_lock lock(mapped.listing);
  if (mapped.list && (mapped.list->is_counted || !must_count)) return mapped.list;

  auto list = std::make_shared<PageList>();
  list->pages = list_pages(source(cursor, position));
  const int64_t rows = cursor.map->starts[position.group + 1] - cursor.map->starts[position.group];
  const bool is_list = cursor.map->columns[position.nth].max_repetition_level() > 0;
  const bool fits = mapped.chunk.levels % length == 0 && mapped.chunk.levels / length == rows;
  const bool walks = is_list && (must_count || !fits);
  if (walks) {
    count_rows(cursor, position, list->pages);
  } else {
    for (Page& page : list->pages) page.first_row = ceil_div(page.first_level, length);
  }
  list->is_counted = walks || !is_list;
  mapped.list = list;
  return list;
}

void ParquetValues::count_rows(Cursor& cursor, const Position& position, std::vector<Page>& pages) const {
  cursor.at.reset();
  start(cursor, position, {}, 0);
  int64_t rows = 0;
  int64_t levels = 0;
  for (Page& page : pages) {
    for (; levels < page.first_level; ++rows) {
      const int64_t walked = cursor.walker.next(nullptr, length).levels;
      if (walked == 0) throw_too_few_rows();
      levels += walked;
    }
    page.first_row = rows;
  }
}

/// Puts the walker at the target, or before it in the same page. Returns its row.
int64_t ParquetValues::approach(Cursor& cursor, const Position& target, bool must_count) const {
  const auto rests_between = [&](int64_t first, int64_t last) {
    const std::optional<Position>& at = cursor.at;
    return at && at->group == target.group && at->nth == target.nth && at->row >= first && at->row <= last &&
           !(must_count && cursor.is_assumed);
  };
  if (rests_between(target.row, target.row)) return std::exchange(cursor.at, {})->row;
  if (target.row == 0) {
    cursor.at.reset();
    cursor.is_assumed = false;
    start(cursor, target, {}, 0);
    return 0;
  }
  const auto list = pages_of(cursor, target, must_count);
  const size_t page = page_of(*list, target.row);
  if (rests_between(list->pages[page].first_row, target.row)) return std::exchange(cursor.at, {})->row;
  cursor.at.reset();
  cursor.is_assumed = !list->is_counted;
  start(cursor, target, list->pages, page);
  return list->pages[page].first_row;
}

/// Passes over the rows if `out` is null. Returns false if one of them shows that the cursor's assumption is wrong.
bool ParquetValues::walk(Cursor& cursor, int64_t first, int64_t count, std::byte* out, std::vector<Flaw>* flaws) const {
  const int64_t row_bytes = length * cursor.walker.value_bytes();
  const bool is_list = cursor.map->columns.front().max_repetition_level() > 0;
  for (int64_t done = 0; done < count;) {
    std::byte* target = out != nullptr ? out + done * row_bytes : nullptr;
    if (const int64_t plain = is_list ? 0 : cursor.walker.next_values(target, count - done); plain > 0) {
      done += plain;
      continue;
    }
    const RowWalker::Row row = cursor.walker.next(target, length);
    if (row.levels != length && cursor.is_assumed) return false;
    if (row.levels == 0) throw_too_few_rows();
    if (flaws != nullptr && (row.levels != length || row.values != length)) {
      flaws->push_back({first + done, row.levels == 1 ? row.values : row.levels});
    }
    ++done;
  }
  return true;
}

void ParquetValues::read_in_group(Cursor& cursor, const Position& from, int64_t count, std::byte* out,
                                  std::vector<Flaw>& flaws) const {
  const size_t known_flaws = flaws.size();
  const int64_t first = cursor.map->starts[from.group] + from.row;
  // A short row and a long one can cancel out in the footer's counts. Then the second attempt counts the rows.
  for (bool must_count = expect_flaws_;; must_count = true) {
    const int64_t row = approach(cursor, from, must_count);
    if (walk(cursor, 0, from.row - row, nullptr, nullptr) && walk(cursor, first, count, out, &flaws)) break;
    flaws.resize(known_flaws);
  }
  cursor.at = {from.group, from.nth, from.row + count};
}

void ParquetValues::read(size_t nth, int64_t first, int64_t count, void* out, std::vector<Flaw>& flaws) const {
  const auto cursor = cursors_->borrow();
  attach(*cursor);
  const std::vector<int64_t>& starts = cursor->map->starts;
  if (first + count > starts.back()) throw_too_few_rows();
  auto* target = static_cast<std::byte*>(out);
  for (const int64_t end = first + count; first < end;) {
    const size_t group = std::ranges::upper_bound(starts, first) - starts.begin() - 1;
    const int64_t rows = std::min(end, starts[group + 1]) - first;
    read_in_group(*cursor, {group, nth, first - starts[group]}, rows, target, flaws);
    target += rows * length * cursor->walker.value_bytes();
    first += rows;
  }
}

int64_t ParquetValues::usual_length(Cursor& cursor) const {
  LengthPoll poll;
  const std::vector<int64_t>& starts = cursor.map->starts;
  for (size_t group = 0; group + 1 < starts.size() && !poll.is_complete(); ++group) {
    if (starts[group] < starts[group + 1]) start(cursor, {group, 0, 0}, {}, 0);
    for (int64_t number = starts[group]; number < starts[group + 1] && !poll.is_complete(); ++number) {
      const RowWalker::Row row = cursor.walker.next(nullptr, 0);
      if (row.levels == 0) throw_too_few_rows();
      poll.add(row.values > 0 ? row.levels : 0);
    }
  }
  return poll.winner();
}

/// The tallest row group stands for all.
void ParquetValues::measure(Cursor& cursor) {
  const std::vector<int64_t>& starts = cursor.map->starts;
  size_t tallest = 0;
  for (size_t group = 0; group + 1 < starts.size(); ++group) {
    if (starts[group + 1] - starts[group] > starts[tallest + 1] - starts[tallest]) tallest = group;
  }
  group_rows = starts[tallest + 1] - starts[tallest];
  for (size_t nth = 0; nth < leaves_.size(); ++nth) {
    const ChunkSource stored = source(cursor, {tallest, nth, 0});
    const Chunk& chunk = stored.chunk;
    std::vector<Page> pages = list_pages(stored);
    pages.push_back({chunk.end, chunk.levels, 0});
    int64_t most_levels = 0;
    int64_t most_bytes = pages.front().offset - chunk.begin;
    for (size_t page = 0; page + 1 < pages.size(); ++page) {
      most_levels = std::max(most_levels, pages[page + 1].first_level - pages[page].first_level);
      most_bytes = std::max(most_bytes, pages[page + 1].offset - pages[page].offset);
    }
    // A page as stored and unpacked, with its levels; the dictionary unpacked and decoded.
    const int64_t unpacked = most_levels * (parquet::GetTypeByteSize(stored.column.physical_type()) + 1);
    const int64_t dictionary = pages.front().offset - chunk.begin;
    const int64_t bytes = most_bytes + std::min(unpacked, std::max<int64_t>(chunk.unpacked_bytes, 0)) + 3 * dictionary;
    overhead_bytes = std::max(overhead_bytes, bytes + int64_t{sizeof(Cursor)});
    piece_rows = std::max(piece_rows, std::min(ceil_div(most_levels, length), group_rows));
  }
  layout = "row groups of " + std::to_string(group_rows) + ", " +
           arrow::util::Codec::GetCodecAsString(cursor.map->chunk(tallest, 0).chunk.codec);
}

}  // namespace flashkmeans::tables
