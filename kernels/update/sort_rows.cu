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

Entries sort_rows(const Launch& launch, const Changes& changes, RowOrder order, Entry* room, void* scratch) {
  const RowBlock& rows = changes.rows;
  sort_keys_kernel<<<ceil_div(rows.rows, kThreads), kThreads, 0, launch.stream>>>(changes, room);
  cub::DoubleBuffer<uint64_t> entries(reinterpret_cast<uint64_t*>(room),
                                      reinterpret_cast<uint64_t*>(room + round_up(rows.rows, 2)));
  // The sort is stable and the rows come problem by problem, so the bits of a label are enough to group them.
  const uint64_t problems = order == RowOrder::by_key ? rows.problems : 1;
  const int bits = bit_length(problems * changes.clusters - 1);
  size_t bytes = radix_sort_scratch(rows.rows);
  if (bits > 0) {
    const cudaError_t error =
        cub::DeviceRadixSort::SortKeys(scratch, bytes, entries, rows.rows, 32, 32 + bits, launch.stream);
    if (error != cudaSuccess)
      throw Error(ErrorCode::device, std::string("sorting rows on the GPU failed: ") + cudaGetErrorString(error));
  }
  return {reinterpret_cast<const Entry*>(entries.Current()), nullptr};
}

void write_groups(const Launch& launch, const RowBlock& rows, int32_t clusters, Entries sorted, int64_t* order,
                  int64_t* offsets) {
  const int64_t threads = greater<int64_t>(rows.rows, int64_t{rows.problems} * (clusters + 1));
  write_groups_kernel<<<ceil_div<int64_t>(threads, kThreads), kThreads, 0, launch.stream>>>(rows, clusters, sorted,
                                                                                            order, offsets);
}

}  // namespace flashkmeans::kernels
