#include "cpu/backend.hpp"

#include <unistd.h>

#include <cstring>
#include <new>

#include "base/arena.hpp"
#include "base/huge_pages.hpp"
#include "cpu/ops.hpp"

namespace flashkmeans::cpu {
namespace {

using engine::EventId;
using engine::Lane;
using engine::Space;

/// Everything happens within its call, so lanes and events have nothing to order.
class HostDevice final : public engine::Device {
 public:
  [[nodiscard]] std::string name() const override { return "cpu"; }
  [[nodiscard]] std::string identity() const override { return "cpu"; }
  [[nodiscard]] Location location() const override { return Location::host; }
  [[nodiscard]] int64_t free_memory() override { return sysconf(_SC_AVPHYS_PAGES) * sysconf(_SC_PAGESIZE); }

  void* allocate(size_t bytes, Space /*space*/) override {
    void* memory = ::operator new(bytes, kAlignment, std::nothrow);
    if (memory == nullptr) {
      throw Error(ErrorCode::out_of_memory, "the host has no room for " + std::to_string(bytes) +
                                                " more bytes; set a smaller host memory budget");
    }
    prefer_huge_pages(memory, bytes);
    return memory;
  }
  void release(void* memory, size_t /*bytes*/, Space /*space*/) noexcept override {
    ::operator delete(memory, kAlignment);
  }

  void copy(void* to, const void* from, size_t bytes, Lane /*lane*/) override {
    if (bytes > 0) std::memmove(to, from, bytes);
  }
  void copy_rows(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t row_bytes, size_t rows,
                 Lane lane) override {
    for (size_t row = 0; row < rows; ++row) {
      copy(static_cast<char*>(to) + row * to_pitch, static_cast<const char*>(from) + row * from_pitch, row_bytes, lane);
    }
  }
  void zero(void* memory, size_t bytes, Lane /*lane*/) override {
    if (bytes > 0) std::memset(memory, 0, bytes);
  }

  void record(EventId /*event*/, Lane /*lane*/) override {}
  void wait(Lane /*lane*/, EventId /*event*/) override {}
  void synchronize(EventId /*event*/) override {}
  void synchronize(Lane /*lane*/) override {}

 private:
  static constexpr std::align_val_t kAlignment{Arena::kAlignment};
};

}  // namespace

std::span<const Kernels* const> usable_kernels() {
#ifdef __x86_64__
  static constexpr const Kernels* kAll[] = {&kAvx512Kernels, &kAvx2Kernels, &kPortableKernels};
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");  // All such have F16C too.
  const bool avx512 = avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
  return std::span(kAll).last(1 + static_cast<size_t>(avx2) + static_cast<size_t>(avx512));
#else
  static constexpr const Kernels* kAll[] = {&kPortableKernels};
  return kAll;
#endif
}

engine::Backend make_backend(ThreadPool& pool) {
  return {std::make_unique<HostDevice>(), make_ops(pool, *usable_kernels().front())};
}

}  // namespace flashkmeans::cpu
