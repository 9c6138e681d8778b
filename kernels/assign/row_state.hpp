// What is kept about each row from one assignment to the next: 8 bytes, or 16 where rows can be skipped.
#pragma once

#include <cstddef>

#include "assign/bound.hpp"

namespace flashkmeans::kernels {

constexpr int32_t kNoRunnerUp = 0xffff;

/// A row's `RowNorms`, and the centroid that came close to winning it.
struct alignas(8) PackedNorms {
  float half_square;
  uint32_t residual_and_runner_up;  ///< The residual is rounded up to the upper half of its bits.

  FK_PORTABLE static PackedNorms pack(RowNorms norms) {
    return {norms.half_square, (bits_as<uint32_t>(norms.residual) + kRunnerUpBits) | kRunnerUpBits};
  }
  [[nodiscard]] FK_PORTABLE RowNorms unpack() const {
    return {half_square, bits_as<float>(residual_and_runner_up & ~kRunnerUpBits)};
  }

  /// Negative if there is none, or if its place among the scores is padding.
  [[nodiscard]] FK_PORTABLE int32_t runner_up(int32_t clusters) const {
    const auto centroid = static_cast<int32_t>(residual_and_runner_up & kRunnerUpBits);
    return centroid < lesser(clusters, kNoRunnerUp) ? centroid : -1;
  }
  [[nodiscard]] FK_PORTABLE PackedNorms with_runner_up(int32_t centroid) const {
    return {half_square, (residual_and_runner_up & ~kRunnerUpBits) | static_cast<uint32_t>(centroid)};
  }

 private:
  static constexpr uint32_t kRunnerUpBits = kNoRunnerUp;
};

/// Bounds on a row's distances.
struct SkipBounds {
  float own;        ///< At least that to its own centroid.
  float runner_up;  ///< At most that to its runner-up.
  float rest;       ///< At most that to any other.
};

/// `SkipBounds` as three floats without a sign and with 13 bits of fraction, rounded outwards. NaN bounds nothing.
struct PackedBounds {
  uint64_t bits;

  FK_PORTABLE static PackedBounds pack(SkipBounds bounds) {
    const auto down = [](float value) { return uint64_t{value > 0 ? bits_as<uint32_t>(value) >> kDropped : 0}; };
    const uint32_t own = bits_as<uint32_t>(fminf(fabsf(bounds.own), INFINITY)) + ((1U << kDropped) - 1);
    return {(own >> kDropped) | down(bounds.runner_up) << kKept | down(bounds.rest) << 2 * kKept};
  }
  [[nodiscard]] FK_PORTABLE SkipBounds unpack() const {
    const auto field = [&](int index) {
      return bits_as<float>((static_cast<uint32_t>(bits >> index * kKept) & ((1U << kKept) - 1)) << kDropped);
    };
    return {field(0), field(1), field(2)};
  }

 private:
  static constexpr int kKept = 21;
  static constexpr int kDropped = 31 - kKept;
};

struct alignas(16) SkipState {
  PackedNorms norms;
  PackedBounds bounds;

  /// Preparing a row again forgets who its runner-up is, which then counts among the rest.
  [[nodiscard]] FK_PORTABLE SkipBounds known_bounds(int32_t clusters) const {
    const SkipBounds kept = bounds.unpack();
    return norms.runner_up(clusters) >= 0 ? kept : SkipBounds{kept.own, INFINITY, fminf(kept.rest, kept.runner_up)};
  }
};

/// Each row's `PackedNorms` or, where rows can be skipped, its whole `SkipState`.
struct RowStates {
  std::byte* memory = nullptr;
  int32_t row_bytes = 0;

  [[nodiscard]] FK_PORTABLE bool has_bounds() const { return row_bytes == sizeof(SkipState); }
  [[nodiscard]] FK_PORTABLE PackedNorms& norms(int32_t row) const {
    return *reinterpret_cast<PackedNorms*>(memory + int64_t{row} * row_bytes);
  }
  [[nodiscard]] FK_PORTABLE SkipState& whole(int32_t row) const { return reinterpret_cast<SkipState*>(memory)[row]; }
};

}  // namespace flashkmeans::kernels
