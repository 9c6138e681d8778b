#include "tables/parquet_pages.hpp"

#include <arrow/util/config.h>
#include <parquet/column_page.h>

#include "tables/parts.hpp"

namespace flashkmeans::tables {
namespace {

/// A chunk's bytes, less a gap after the dictionary. A buffer that it returns lasts until the next read.
class ChunkStream final : public arrow::io::InputStream {
 public:
  ChunkStream(const ChunkSource& source, int64_t gap_begin, int64_t gap_end)
      : file_(source.file), buffers_(source.buffers), gap_begin_(gap_begin), gap_end_(gap_end), end_(source.chunk.end) {
    move_to(source.chunk.begin);
  }

  /// Arrow peeks only at headers.
  [[nodiscard]] int64_t last_header() const { return peeked_; }
  /// Arrow passes over a page by reading it, so this makes the next read after its header free.
  void pass_over_next_read() { passes_over_ = true; }

  arrow::Result<std::string_view> Peek(int64_t bytes) override {
    bytes = std::min(bytes, end_ - at_);
    std::byte* data = buffers_.header.reserve(bytes);
    ARROW_ASSIGN_OR_RAISE(peeked_bytes_, file_->ReadAt(at_, bytes, data));
    peeked_ = at_;
    return std::string_view(reinterpret_cast<const char*>(data), peeked_bytes_);
  }

  arrow::Result<std::shared_ptr<arrow::Buffer>> Read(int64_t bytes) override {
    bytes = std::min(bytes, end_ - at_);
    std::byte* data = nullptr;
    if (std::exchange(passes_over_, false)) {
      move_to(at_ + std::exchange(bytes, 0));
    } else if (at_ + bytes <= peeked_ + peeked_bytes_) {
      data = buffers_.header.data() + (at_ - peeked_);
      move_to(at_ + bytes);
    } else {
      data = buffers_.body.reserve(bytes);
      ARROW_ASSIGN_OR_RAISE(bytes, Read(bytes, data));
    }
    return std::make_shared<arrow::Buffer>(reinterpret_cast<const uint8_t*>(data), bytes);
  }

  arrow::Result<int64_t> Read(int64_t bytes, void* out) override {
    ARROW_ASSIGN_OR_RAISE(bytes, file_->ReadAt(at_, std::min(bytes, end_ - at_), out));
    move_to(at_ + bytes);
    return bytes;
  }

  [[nodiscard]] arrow::Result<int64_t> Tell() const override { return at_; }
  arrow::Status Close() override { return arrow::Status::OK(); }
  [[nodiscard]] bool closed() const override { return false; }

 private:
  void move_to(int64_t offset) { at_ = offset == gap_begin_ ? gap_end_ : offset; }

  std::shared_ptr<arrow::io::ReadableFile> file_;
  PageBuffers& buffers_;
  int64_t gap_begin_;
  int64_t gap_end_;
  int64_t end_;
  int64_t at_ = 0;
  int64_t peeked_ = 0;
  int64_t peeked_bytes_ = 0;
  bool passes_over_ = false;
};

std::unique_ptr<parquet::PageReader> page_reader(std::shared_ptr<ChunkStream> stream, const ChunkSource& source,
                                                 int64_t levels, parquet::Compression::type codec) {
  return parquet::PageReader::Open(std::move(stream), levels, codec, reader_properties(),
#if ARROW_VERSION_MAJOR >= 25
                                   source.column,
#endif
                                   source.chunk.always_compressed);
}

}  // namespace

parquet::ReaderProperties reader_properties() {
  parquet::ReaderProperties properties(allocator());
  properties.enable_buffered_stream();  // Or whole column chunks of ids would be held.
  properties.set_page_checksum_verification(true);
  return properties;
}

Chunk::Chunk(const parquet::ColumnChunkMetaData& stored, const parquet::FileMetaData& file)
    : begin(stored.data_page_offset()),
      levels(stored.num_values()),
      unpacked_bytes(stored.total_uncompressed_size()),
      codec(stored.compression()),
      always_compressed(
          file.writer_version().VersionLt(parquet::ApplicationVersion::PARQUET_CPP_10353_FIXED_VERSION())) {
  if (!stored.file_path().empty()) throw std::runtime_error("it only lists the row groups of other files");
  if (stored.crypto_metadata()) throw std::runtime_error("the column is encrypted");
  if (stored.has_dictionary_page() && stored.dictionary_page_offset() > 0) {
    begin = std::min(begin, stored.dictionary_page_offset());
  }
  if (begin < 0 || levels < 0 || stored.total_compressed_size() < 0 ||
      __builtin_add_overflow(begin, stored.total_compressed_size(), &end)) {
    throw std::runtime_error("its footer is damaged");
  }
  if (stored.encoding_stats().empty()) return;
  int64_t users = 0;
  for (const parquet::PageEncodingStats& pages : stored.encoding_stats()) {
    const bool refers =
        pages.encoding == parquet::Encoding::RLE_DICTIONARY || pages.encoding == parquet::Encoding::PLAIN_DICTIONARY;
    if (refers && pages.page_type != parquet::PageType::DICTIONARY_PAGE) users += pages.count;
  }
  dictionary_users = static_cast<int32_t>(std::clamp<int64_t>(users, 0, INT32_MAX));
}

std::vector<Page> list_pages(const ChunkSource& source) {
  PageBuffers own;  // The source's may hold the page that a walk is in the middle of.
  const auto stream = std::make_shared<ChunkStream>(ChunkSource{source.file, source.chunk, source.column, own}, 0, 0);
  // No page is looked into, so the dictionary need not be unpacked.
  const auto reader = page_reader(stream, source, source.chunk.levels, parquet::Compression::UNCOMPRESSED);
  std::vector<Page> pages;
  int64_t levels = 0;
  reader->set_data_page_filter([&](const parquet::DataPageStats& page) {
    pages.push_back({stream->last_header(), levels, 0});
    levels += page.num_values;
    stream->pass_over_next_read();
    return true;
  });
  while (reader->NextPage() != nullptr) continue;
  if (pages.empty() || levels != source.chunk.levels) throw std::runtime_error("its pages do not match its footer");
  return pages;
}

std::unique_ptr<parquet::PageReader> read_pages(const ChunkSource& source, std::span<const Page> pages, size_t first) {
  const Chunk& chunk = source.chunk;
  if (pages.empty()) return page_reader(std::make_shared<ChunkStream>(source, 0, 0), source, chunk.levels, chunk.codec);
  const int64_t gap_begin = std::cmp_less(first, chunk.dictionary_users) ? pages.front().offset : chunk.begin;
  return page_reader(std::make_shared<ChunkStream>(source, gap_begin, pages[first].offset), source,
                     chunk.levels - pages[first].first_level, chunk.codec);
}

}  // namespace flashkmeans::tables
