// Dense copies of rows, and their fingerprint. A warp takes one row.
#include "common/dependent_launch.cuh"
#include "common/lane_group.cuh"
#include "prepare/prepare.hpp"
#include "prepare/validity.hpp"

namespace flashkmeans::kernels {
namespace {

constexpr int kThreads = 256;
constexpr int kWarps = kThreads / kWarp;

__device__ __forceinline__ int32_t warp_number() {
  return static_cast<int32_t>(blockIdx.x * kWarps + threadIdx.x / kWarp);
}

template <class T>
__global__ void gather_kernel(const RowBlock rows, const int32_t* picks, int32_t count, T* out) {
  ptx::take_turn();
  const int32_t index = warp_number();
  if (index >= count) return;
  const int32_t pick = picks != nullptr ? picks[index] : index;
  const T* row = rows.row<T>(rows.problem_of(pick), pick);
  for (int j = static_cast<int>(threadIdx.x) % kWarp; j < rows.dims; j += kWarp)
    out[int64_t{index} * rows.dims + j] = row[j];
}

template <class T>
__global__ void widen_kernel(const RowBlock rows, bool unit, double* out, SurveyCounters* counters, int32_t* spoiled) {
  constexpr int kInFlight = 8;
  ptx::take_turn();
  const int32_t index = warp_number();
  if (index >= rows.rows) return;
  const T* row = rows.row<T>(rows.problem_of(index), index);
  const double divisor = unit ? warp_unit_divisor(rows.dims, [&](int j) { return to_double(row[j]); }) : 1.0;
  bool valid = true;
  for (int first = static_cast<int>(threadIdx.x) % kWarp; first < rows.dims; first += kInFlight * kWarp) {
    T stored[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) stored[i] = first + i * kWarp < rows.dims ? row[first + i * kWarp] : T{};
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (first + i * kWarp >= rows.dims) break;
      const double value = to_double(stored[i]);
      valid &= is_valid_value(value);
      out[int64_t{index} * rows.dims + first + i * kWarp] = unit ? value / divisor : value;
    }
  }
  if (!valid && counters != nullptr) report_row(&counters->bad_centroid, rows.first_row + index);
  if (!valid && spoiled != nullptr) spoiled[rows.problem_of(index)] = 1;
}

void widen(const Launch& launch, const RowBlock& rows, bool unit, double* out, SurveyCounters* counters,
           int32_t* spoiled) {
  with_element(rows.type, [&]<class T>(T) {
    launch_dependent(launch, widen_kernel<T>, {dim3(ceil_div(rows.rows, kWarps)), kThreads}, rows, unit, out, counters,
                     spoiled);
  });
}

template <class T>
__global__ void fingerprint_kernel(const RowBlock rows, uint64_t* sum) {
  const int lane = static_cast<int>(threadIdx.x) % kWarp;
  uint64_t own = 0;
  for (int32_t index = warp_number(); index < rows.rows; index += static_cast<int32_t>(gridDim.x) * kWarps) {
    const T* row = rows.row<T>(rows.problem_of(index), index);
    const int64_t number = rows.first_row + index;
#pragma unroll 4
    for (int j = lane; j < rows.dims; j += kWarp) own += value_fingerprint(number, j, rows.dims, to_double(row[j]));
    if (lane == 0)
      own += value_fingerprint(number, rows.dims, rows.dims, rows.weights != nullptr ? rows.weights[index] : 1.0);
  }
  own = lane_sum(own);
  if (lane == 0) add_to(reinterpret_cast<int64_t*>(sum), static_cast<int64_t>(own));
}

}  // namespace

void fingerprint_rows(const Launch& launch, const RowBlock& rows, uint64_t* sum) {
  with_element(rows.type, [&]<class T>(T) {
    fingerprint_kernel<T><<<8 * launch.multiprocessors, kThreads, 0, launch.stream>>>(rows, sum);
  });
}

void gather_rows(const Launch& launch, const RowBlock& rows, const int32_t* picks, int32_t count, void* out) {
  const auto gather = [&]<class T>(const RowBlock& from, T* to) {
    launch_dependent(launch, gather_kernel<T>, {dim3(ceil_div(count, kWarps)), kThreads}, from, picks, count, to);
  };
  const int32_t per_word = static_cast<int32_t>(sizeof(uint4)) / size_of(rows.type);
  if ((rows.dims | rows.row_stride | rows.problem_skew) % per_word != 0 ||
      (reinterpret_cast<uintptr_t>(rows.values) | reinterpret_cast<uintptr_t>(out)) % sizeof(uint4) != 0)
    return with_element(rows.type, [&]<class T>(T) { gather(rows, static_cast<T*>(out)); });
  RowBlock words = rows;
  words.dims /= per_word;
  words.row_stride /= per_word;
  words.problem_skew /= per_word;
  gather(words, static_cast<uint4*>(out));
}

void widen_rows(const Launch& launch, const RowBlock& rows, bool unit, double* out, SurveyCounters* counters) {
  widen(launch, rows, unit, out, counters, nullptr);
}

void widen_centroids(const Launch& launch, const RowBlock& centroids, bool unit, double* out, int32_t* spoiled) {
  widen(launch, centroids, unit, out, nullptr, spoiled);
}

}  // namespace flashkmeans::kernels
