// What projected fp16 vectors prove about distances. docs/bound.md derives every line.
//
// A projected vector has five leading columns. With the first four, the product of a row and a negated centroid gains
// the centroid's half square and the row's limit. The fifth is the length of what the axes leave.
#pragma once

#include "assign/bound.hpp"

namespace flashkmeans::kernels {

constexpr int kLeadingColumns = 5;
constexpr int kRemainderColumn = 4;
constexpr int kSweepTile = 128;
/// A large number takes two columns: high * kHighFactor + low.
constexpr float kHighFactor = 4096;
constexpr float kOutOfReach = kLargestOperand * kHighFactor;
/// A row is searched only if its rivals lie within this of the centre, so longer centroids need not be projected.
constexpr float kFarthestRival = 0x1p14F;
/// The share of a length that rounding to fp16 can move a vector by, with room for float32 before it.
constexpr float kHalfRounding = 1.002F * 0x1p-11F;

struct ProjectedNorms {
  float half_square;  ///< Of the projected row.
  float remainder;    ///< Its column.
  float length;       ///< At least that of the row, projected or not.
  float error;        ///< At least the distance between the computed projection and the true one.
};

/// `square` is that of the rounded row, and `remainder` as computed from it.
FK_PORTABLE ProjectedNorms projected_norms(float half_square, float square, float remainder, int depth,
                                           float accumulation, float absolute_residual) {
  const float rounded = fmaf(sqrtf(square), 1 + accumulation, kSmallestNormal);
  const float along_axes = accumulation * sqrtf(static_cast<float>(depth)) * rounded;
  const float remainder_square = 3 * along_axes * rounded;
  const float of_remainder = fminf(sqrtf(remainder_square), remainder_square / remainder);
  const float error =
      1.01F * (fmaf(2 * kHalfRounding, rounded, absolute_residual) + along_axes + of_remainder) + 0x1p-20F;
  return {half_square, remainder, rounded + error, error};
}

/// A centroid whose projection is farther than this from the row's is farther than `distance`.
FK_PORTABLE float projected_reach(float distance, const ProjectedNorms& row) {
  return (fmaf(kHalfRounding, row.length + distance, distance + row.error) + 0x1p-20F) * (1 + 0x1p-18F);
}

/// At least the error of half a squared distance between the projections of the row and of a point within `reach`.
FK_PORTABLE float projected_slack(float reach, const ProjectedNorms& row, float accumulation) {
  return accumulation * fmaf(4 * (row.length + reach), row.length + reach, 1);
}

/// With this added, the score of every centroid within `reach` is negative.
FK_PORTABLE float sweep_limit(float reach, const ProjectedNorms& row, float accumulation) {
  return fmaf(-reach / 2, reach, row.half_square) - projected_slack(reach, row, accumulation);
}

/// The column of a tile that holds the `index`-th of the 32 scores of a thread.
FK_PORTABLE int tile_column(int thread, int index) { return index / 2 * 8 + 2 * thread + index % 2; }

/// Where a byte of a projected point lies in its tile, if each has `steps` of 32 bytes.
FK_PORTABLE int projected_offset(int column, int byte, int steps, bool for_wgmma) {
  if (for_wgmma) return (byte / 16 * kSweepTile + column) * 16 + byte % 16;
  // mma.sync: [16 columns][step][lane], where a lane's 16 bytes serve two products.
  const int lane = column % 8 * 4 + byte % 16 / 4;
  return ((column / 16 * steps + byte / 32) * 32 + lane) * 16 + column / 8 % 2 * 8 + byte % 32 / 16 * 4 + byte % 4;
}

}  // namespace flashkmeans::kernels
