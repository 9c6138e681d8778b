#include <thrust/for_each.h>
#include <thrust/iterator/counting_iterator.h>
#include <thrust/system/cuda/execution_policy.h>
#include <thrust/system_error.h>

#include "common/elementwise.hpp"

namespace flashkmeans::kernels {
namespace {

struct AddWord {
  int64_t* to;
  const int64_t* from;
  __device__ void operator()(int64_t index) const { to[index] += from[index]; }
};

}  // namespace

cudaError_t add_words(const Launch& launch, int64_t* to, const int64_t* from, int64_t count) {
  try {
    thrust::for_each_n(thrust::cuda::par_nosync.on(launch.stream), thrust::counting_iterator<int64_t>(0), count,
                       AddWord{to, from});
  } catch (const thrust::system_error& error) {
    return static_cast<cudaError_t>(error.code().value());
  }
  return cudaSuccess;
}

}  // namespace flashkmeans::kernels
