// The only file that includes CUB's device-wide sort, which is slow to compile.
#include <cub/device/device_radix_sort.cuh>

#include "flashkmeans/error.hpp"
#include "update/update.hpp"

namespace flashkmeans::kernels {
namespace {

constexpr int kThreads = 256;

__global__ void sort_keys_kernel(const Changes changes, Entry* out) {
  const auto row = static_cast<int32_t>(blockIdx.x * kThreads + threadIdx.x);
  if (row >= changes.rows.rows) return;
  const int32_t problem = changes.rows.problem_of(row);
  const int32_t label = is_passed_over(changes.status, problem) ? 0 : changes.labels[row];
  out[row] = {static_cast<uint32_t>(row), static_cast<uint32_t>(problem * changes.clusters + label)};
}

__global__ void write_groups_kernel(const RowBlock rows, int32_t clusters, Entries sorted, int64_t* order,
                                    int64_t* offsets) {
  const int64_t index = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (order != nullptr && index < rows.rows) {
    order[index] =
        static_cast<int32_t>(sorted.at[index].row) - rows.begin(static_cast<int32_t>(sorted.at[index].key) / clusters);
  }
  const auto problem = static_cast<int32_t>(index / (clusters + 1));
  if (offsets == nullptr || problem >= rows.problems) return;
  const auto key = static_cast<uint32_t>(index - problem);
  int32_t low = rows.begin(problem);
  for (int32_t high = rows.end(problem); low < high;) {
    const int32_t middle = (low + high) / 2;
    if (sorted.at[middle].key < key) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  offsets[index] = low - rows.begin(problem);
}

}  // namespace

size_t radix_sort_scratch(int32_t rows) {
  // CUB's own query needs a current device. Its look-back takes 1 KiB for each tile of at least 2048 keys.
  return static_cast<size_t>(rows) / 2 + (1U << 20);
}

uint64_t* sort_words(const Launch& launch, uint64_t* words, uint64_t* spare, int32_t count, BitRange bits,
                     void* scratch) {
  if (bits.begin == bits.end) return words;
  cub::DoubleBuffer<uint64_t> both(words, spare);
  size_t bytes = radix_sort_scratch(count);
  const cudaError_t error =
      cub::DeviceRadixSort::SortKeys(scratch, bytes, both, count, bits.begin, bits.end, launch.stream);
  if (error != cudaSuccess)
    throw Error(ErrorCode::device, std::string("sorting on the GPU failed: ") + cudaGetErrorString(error));
  return both.Current();
}

Entries sort_rows(const Launch& launch, const Changes& changes, RowOrder order, Entry* room, void* scratch) {
  const RowBlock& rows = changes.rows;
  sort_keys_kernel<<<ceil_div(rows.rows, kThreads), kThreads, 0, launch.stream>>>(changes, room);
  // The sort is stable and the rows come problem by problem, so the bits of a label are enough to group them.
  const uint64_t problems = order == RowOrder::by_key ? rows.problems : 1;
  const int bits = bit_length(problems * changes.clusters - 1);
  auto* words = reinterpret_cast<uint64_t*>(room);
  const uint64_t* sorted =
      sort_words(launch, words, words + round_up(rows.rows, 2), rows.rows, {32, 32 + bits}, scratch);
  return {reinterpret_cast<const Entry*>(sorted), nullptr};
}

void write_groups(const Launch& launch, const RowBlock& rows, int32_t clusters, Entries sorted, int64_t* order,
                  int64_t* offsets) {
  const int64_t threads = greater<int64_t>(rows.rows, int64_t{rows.problems} * (clusters + 1));
  write_groups_kernel<<<ceil_div<int64_t>(threads, kThreads), kThreads, 0, launch.stream>>>(rows, clusters, sorted,
                                                                                            order, offsets);
}

}  // namespace flashkmeans::kernels
