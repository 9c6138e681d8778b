// The pages of a Parquet column chunk, from any page on. Arrow decodes them; this only knows where they lie.
#pragma once

#include <arrow/io/file.h>
#include <parquet/column_reader.h>
#include <parquet/metadata.h>

#include <vector>

#include "io/scratch.hpp"

namespace flashkmeans::tables {

/// Parquet has a level for each value, null and empty list. A row's first has the repetition level 0.
struct Page {
  int64_t offset = 0;
  int64_t first_level = 0;
  int64_t first_row = 0;  ///< The rows that begin in earlier pages. Old writers let a row span pages.
};

/// One column of one row group.
struct Chunk {
  Chunk(const parquet::ColumnChunkMetaData& stored, const parquet::FileMetaData& file);

  int64_t begin = 0;
  int64_t end = 0;
  int64_t levels = 0;
  int64_t unpacked_bytes = 0;
  int32_t dictionary_users = INT32_MAX;  ///< The leading pages that need the dictionary.
  parquet::Compression::type codec;
  bool always_compressed = false;
};

/// The buffers of one reading thread.
struct PageBuffers {
  io::Buffer header;
  io::Buffer body;
};

struct ChunkSource {
  std::shared_ptr<arrow::io::ReadableFile> file;
  const Chunk& chunk;
  const parquet::ColumnDescriptor& column;
  PageBuffers& buffers;
};

parquet::ReaderProperties reader_properties();

/// From the headers alone, so without `first_row`.
std::vector<Page> list_pages(const ChunkSource& source);

/// Reads from `pages[first]` on. With no pages it reads the whole chunk.
std::unique_ptr<parquet::PageReader> read_pages(const ChunkSource& source, std::span<const Page> pages, size_t first);

}  // namespace flashkmeans::tables
