#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <cstdint>

namespace flashkmeans {

/// For a new allocation. Faulting in a large one by 4 KiB pages takes longer than filling it.
inline void prefer_huge_pages(void* memory, size_t bytes) {
  constexpr size_t kHugePage = 2 << 20;
  if (bytes < 16 * kHugePage) return;  // A smaller one may share its mapping, and is reused without faults.
  const size_t lead = -reinterpret_cast<uintptr_t>(memory) % kHugePage;
  madvise(static_cast<std::byte*>(memory) + lead, (bytes - lead) / kHugePage * kHugePage, MADV_HUGEPAGE);
}

}  // namespace flashkmeans
