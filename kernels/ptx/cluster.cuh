// Hopper's clusters of two thread blocks, which can reach each other's shared memory.
#pragma once

#include <cstdint>

namespace flashkmeans::kernels::ptx {

/// All threads of the cluster call it together.
__device__ __forceinline__ void sync_cluster() {
  asm volatile("barrier.cluster.arrive;\nbarrier.cluster.wait;" ::: "memory");
}

/// Arrives at the barrier that lies at the same place in the cluster's block `rank`.
__device__ __forceinline__ void barrier_arrive_in(unsigned rank, uint32_t barrier) {
  asm volatile(
      "{\n.reg .b32 remote;\nmapa.shared::cluster.u32 remote, %0, %1;\n"
      "mbarrier.arrive.shared::cluster.b64 _, [remote];\n}" ::"r"(barrier),
      "r"(rank)
      : "memory");
}

/// `copy_bulk` into both blocks, with one read.
__device__ __forceinline__ void copy_bulk_to_both(uint32_t to, const void* from, int bytes, uint32_t barrier) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1], %2, [%3], "
      "%4;" ::"r"(to),
      "l"(from), "r"(bytes), "r"(barrier), "h"(uint16_t{3})
      : "memory");
}

}  // namespace flashkmeans::kernels::ptx
