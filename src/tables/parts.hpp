// What the files of the module share.
#pragma once

#include <arrow/memory_pool.h>
#include <arrow/result.h>

#include <atomic>
#include <stdexcept>

#include "tables/library.hpp"

namespace flashkmeans::tables {

std::unique_ptr<Table> open_parquet(const std::string& path);
std::unique_ptr<Table> open_ipc(const std::string& path, Container container);
std::unique_ptr<TableWriter> new_parquet_writer(const IdColumn& id, int64_t nearest, ByteSink sink);

inline void check(const arrow::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.message());
}

template <class T>
T checked(arrow::Result<T> result) {
  check(result.status());
  return std::move(result).ValueUnsafe();
}

/// For every Arrow call that takes a pool.
arrow::MemoryPool* allocator();

/// Tells the owners of cached things apart, which addresses do not once an owner is gone. Never 0.
inline uint64_t new_serial() {
  static std::atomic<uint64_t> last;
  return ++last;
}

}  // namespace flashkmeans::tables
