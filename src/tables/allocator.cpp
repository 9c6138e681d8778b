// Memory for Arrow, from malloc. Arrow's default pool holds on to what was freed, which no budget would see. Its system
// pool calls posix_memalign, which before glibc 2.38 cannot reuse the holes that it leaves: 40 KB for each file opened.
#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "base/huge_pages.hpp"
#include "tables/parts.hpp"

namespace flashkmeans::tables {
namespace {

/// The base class supplies statistics, which nothing reads.
class MallocPool final : public arrow::ProxyMemoryPool {
 public:
  MallocPool() : ProxyMemoryPool(arrow::system_memory_pool()) {}
  using ProxyMemoryPool::Allocate, ProxyMemoryPool::Free, ProxyMemoryPool::Reallocate;

  /// What malloc returned lies just before the aligned address.
  arrow::Status Allocate(int64_t size, int64_t alignment, uint8_t** out) override {
    if (size < 0) return arrow::Status::Invalid("a size is negative");
    auto room = static_cast<size_t>(size) + static_cast<size_t>(alignment);
    void* const block = std::malloc(sizeof(block) + room);
    if (block == nullptr) return arrow::Status::OutOfMemory("there is no room for ", size, " bytes");
    void* aligned = static_cast<uint8_t*>(block) + sizeof(block);
    *out = static_cast<uint8_t*>(std::align(alignment, size, aligned, room));
    std::memcpy(*out - sizeof(block), static_cast<const void*>(&block), sizeof(block));
    prefer_huge_pages(*out, size);
    return arrow::Status::OK();
  }

  arrow::Status Reallocate(int64_t old_size, int64_t new_size, int64_t alignment, uint8_t** memory) override {
    uint8_t* const old = *memory;
    ARROW_RETURN_NOT_OK(Allocate(new_size, alignment, memory));
    std::copy_n(old, std::min(old_size, new_size), *memory);
    Free(old, old_size, alignment);
    return arrow::Status::OK();
  }

  void Free(uint8_t* memory, int64_t /*size*/, int64_t /*alignment*/) override {
    void* block = nullptr;
    std::memcpy(static_cast<void*>(&block), memory - sizeof(block), sizeof(block));
    std::free(block);
  }
};

}  // namespace

arrow::MemoryPool* allocator() {
  static auto* const pool = new MallocPool;  // Python may drop an input after static objects have gone.
  return pool;
}

}  // namespace flashkmeans::tables
