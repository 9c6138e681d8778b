// What packing a centroid adds up. A *team* of lanes takes one: part of a warp, or a whole thread block.
#pragma once

#include "common/quads.cuh"

namespace flashkmeans::kernels {

struct CentroidSums {
  double square = 0;        ///< Of the operands. Not finite if the centroid is invalid.
  double along_centre = 0;  ///< The product of the operands with a centre that the rows keep.
  float excess = 0;         ///< Behind `OperandSize::excess`.
  int differences = 0;      ///< 0 if the centroid before it is the same.

  /// Every lane of the team gets the totals. The whole warp calls it together, or the whole block if that is the team.
  __device__ __forceinline__ void add_up(int team) {
    add_up_lanes(min(team, kWarp));
    if (team <= kWarp) return;
    __shared__ Quad<double> of_warps[kWarp];
    __syncthreads();
    if (lane_number() == 0) of_warps[threadIdx.x / kWarp] = {square, along_centre, excess, 1.0 * differences};
    __syncthreads();
    const Quad<double> own = lane_number() < team / kWarp ? of_warps[lane_number()] : Quad<double>{};
    *this = {own.at[0], own.at[1], static_cast<float>(own.at[2]), static_cast<int>(own.at[3])};
    add_up_lanes(kWarp);
  }

 private:
  __device__ __forceinline__ void add_up_lanes(int width) {
    *this = {lane_sum(square, width), lane_sum(along_centre, width), lane_sum(excess, width),
             lane_sum(differences, width)};
  }
};

}  // namespace flashkmeans::kernels
