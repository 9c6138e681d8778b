// Marks what invalid values have spoiled. A whole warp reads a row.
#include "common/dependent_launch.cuh"
#include "common/lane_group.cuh"
#include "prepare/validity.hpp"

namespace flashkmeans::kernels {
namespace {

constexpr int kMarkingThreads = 256;
constexpr int kMarkingWarps = kMarkingThreads / kWarp;

template <class T>
__device__ __forceinline__ bool is_valid_row(const RowBlock& rows, int32_t row) {
  const T* values = rows.row<T>(rows.problem_of(row), row);
  bool valid = true;
  for (int j = static_cast<int>(threadIdx.x) % kWarp; j < rows.dims; j += kWarp)
    valid &= sizeof(T) == 8 ? is_valid_value(to_double(values[j])) : fabsf(to_float(values[j])) < INFINITY;
  return __all_sync(kWholeWarp, valid) != 0;
}

template <class T>
__global__ void find_spoiled_kernel(const RowBlock rows, int32_t* spoiled) {
  const auto row = static_cast<int32_t>(blockIdx.x * kMarkingWarps + threadIdx.x / kWarp);
  if (row < rows.rows && !is_valid_row<T>(rows, row)) spoiled[rows.problem_of(row)] = 1;
}

template <class T>
__global__ void strike_labels_kernel(const RowBlock rows, const RowStates states, const int32_t* spoiled,
                                     int32_t* labels) {
  ptx::take_turn();
  const auto row = static_cast<int32_t>(blockIdx.x * kMarkingThreads + threadIdx.x);
  const int lane = static_cast<int>(threadIdx.x) % kWarp;
  const bool present = row < rows.rows;
  bool struck = present && spoiled[rows.problem_of(row)] != 0;
  // What is not finite does not fit in fp16 either. Only float64 has invalid values that may.
  const bool suspect = present && (sizeof(T) == 8 || !(states.norms(row).unpack().residual < INFINITY));
  for (unsigned left = __ballot_sync(kWholeWarp, suspect); left != 0; left &= left - 1) {
    const int owner = __ffs(static_cast<int>(left)) - 1;
    if (!is_valid_row<T>(rows, row - lane + owner) && lane == owner) struck = true;
  }
  if (struck) labels[row] = -1;
}

__global__ void strike_centroids_kernel(int64_t values_each, const int32_t* spoiled, double* centroids) {
  if (spoiled[blockIdx.x] == 0) return;
  for (int64_t i = threadIdx.x; i < values_each; i += kMarkingThreads) centroids[blockIdx.x * values_each + i] = NAN;
}

}  // namespace

void find_spoiled(const Launch& launch, const RowBlock& rows, int32_t* spoiled) {
  with_element(rows.type, [&]<class T>(T) {
    find_spoiled_kernel<T><<<ceil_div(rows.rows, kMarkingWarps), kMarkingThreads, 0, launch.stream>>>(rows, spoiled);
  });
}

void strike_labels(const Launch& launch, const RowBlock& rows, RowStates states, const int32_t* spoiled,
                   int32_t* labels) {
  const int blocks = ceil_div(rows.rows, kMarkingThreads);
  with_element(rows.type, [&]<class T>(T) {
    launch_dependent(launch, strike_labels_kernel<T>, {dim3(blocks), kMarkingThreads}, rows, states, spoiled, labels);
  });
}

void strike_centroids(const Launch& launch, int32_t problems, int64_t values_each, const int32_t* spoiled,
                      double* centroids) {
  strike_centroids_kernel<<<problems, kMarkingThreads, 0, launch.stream>>>(values_each, spoiled, centroids);
}

}  // namespace flashkmeans::kernels
