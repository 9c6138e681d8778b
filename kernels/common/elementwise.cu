#include <thrust/for_each.h>
#include <thrust/iterator/counting_iterator.h>
#include <thrust/system/cuda/execution_policy.h>
#include <thrust/system_error.h>

#include "base/quantizer_steps.hpp"
#include "common/elementwise.hpp"

namespace flashkmeans::kernels {
namespace {

template <class Step>
struct ByRowAndColumn {
  Step step;
  int32_t columns;
  __device__ void operator()(int64_t index) const { step(index / columns, static_cast<int32_t>(index % columns)); }
};

struct AddWord {
  int64_t* to;
  const int64_t* from;
  __device__ void operator()(int64_t index) const { to[index] += from[index]; }
};

template <class Body>
cudaError_t for_each_index(const Launch& launch, int64_t count, const Body& body) {
  try {
    thrust::for_each_n(thrust::cuda::par_nosync.on(launch.stream), thrust::counting_iterator<int64_t>(0), count, body);
  } catch (const thrust::system_error& error) {
    return static_cast<cudaError_t>(error.code().value());
  }
  return cudaSuccess;
}

}  // namespace

template <class Step>
cudaError_t for_each_element(const Launch& launch, int64_t rows, int32_t columns, const Step& step) {
  return for_each_index(launch, rows * columns, ByRowAndColumn<Step>{step, columns});
}

template cudaError_t for_each_element(const Launch&, int64_t, int32_t, const SubtractCentroids&);
template cudaError_t for_each_element(const Launch&, int64_t, int32_t, const PackCodes&);
template cudaError_t for_each_element(const Launch&, int64_t, int32_t, const DecodeCodes&);

cudaError_t add_words(const Launch& launch, int64_t* to, const int64_t* from, int64_t count) {
  return for_each_index(launch, count, AddWord{to, from});
}

}  // namespace flashkmeans::kernels
