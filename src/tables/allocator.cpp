#include "base/huge_pages.hpp"
#include "tables/parts.hpp"

namespace flashkmeans::tables {
namespace {

/// Arrow takes a new buffer for the pages of each row group, and DuckDB's pages have 100 MB.
class HugePagePool final : public arrow::ProxyMemoryPool {
 public:
  HugePagePool() : ProxyMemoryPool(arrow::system_memory_pool()) {}

  using ProxyMemoryPool::Allocate;
  arrow::Status Allocate(int64_t size, int64_t alignment, uint8_t** out) override {
    ARROW_RETURN_NOT_OK(ProxyMemoryPool::Allocate(size, alignment, out));
    prefer_huge_pages(*out, static_cast<size_t>(size));
    return arrow::Status::OK();
  }

  using ProxyMemoryPool::Reallocate;
  arrow::Status Reallocate(int64_t old_size, int64_t new_size, int64_t alignment, uint8_t** memory) override {
    ARROW_RETURN_NOT_OK(ProxyMemoryPool::Reallocate(old_size, new_size, alignment, memory));
    prefer_huge_pages(*memory, static_cast<size_t>(new_size));
    return arrow::Status::OK();
  }
};

}  // namespace

arrow::MemoryPool* allocator() {
  static auto* const pool = new HugePagePool;  // Python may drop an input after static objects have gone.
  return pool;
}

}  // namespace flashkmeans::tables
