#include "assign/row_state.hpp"

#include <gtest/gtest.h>

#include "support/data.hpp"

namespace flashkmeans::test {
namespace {

using kernels::PackedBounds;
using kernels::PackedNorms;
using kernels::SkipBounds;

float any_length(Random& random) { return bits_as<float>(static_cast<uint32_t>(random.below(0x7f000000))); }

TEST(RowStates, BoundsAreRoundedOutwardsAndOnlyOnce) {
  Random random(1);
  for (int trial = 0; trial < 10'000; ++trial) {
    const SkipBounds given = {any_length(random), any_length(random), any_length(random)};
    const PackedBounds packed = PackedBounds::pack(given);
    const SkipBounds kept = packed.unpack();
    const auto expect_just_above = [](float high, float low) {
      EXPECT_GE(high, low);
      EXPECT_LE(high, low * (1 + 0x1p-13) + 0x1p-139);
    };
    expect_just_above(kept.own, given.own);
    expect_just_above(given.runner_up, kept.runner_up);
    expect_just_above(given.rest, kept.rest);
    EXPECT_EQ(PackedBounds::pack(kept).bits, packed.bits);
  }
}

TEST(RowStates, UnknownBoundsProveNothing) {
  for (const float unknown : {NAN, -NAN, -INFINITY}) {
    const SkipBounds kept = PackedBounds::pack({unknown, unknown, -1}).unpack();
    EXPECT_EQ(kept.own, INFINITY);
    EXPECT_EQ(kept.runner_up, 0);
    EXPECT_EQ(kept.rest, 0);
  }
}

TEST(RowStates, TheRunnerUpLeavesTheNormsAlone) {
  Random random(2);
  for (int trial = 0; trial < 10'000; ++trial) {
    const float residual = trial == 0 ? INFINITY : trial == 1 ? 0 : any_length(random);
    const PackedNorms fresh = PackedNorms::pack({3, residual});
    EXPECT_LT(fresh.runner_up(1 << 20), 0);
    EXPECT_GE(fresh.unpack().residual, residual);
    EXPECT_LE(fresh.unpack().residual, residual * (1 + 0x1p-7) + (residual > 0 ? 0x1p-133 : 0));

    const auto centroid = static_cast<int32_t>(random.below(kernels::kNoRunnerUp));
    const PackedNorms named = fresh.with_runner_up(centroid);
    EXPECT_EQ(named.runner_up(centroid + 1), centroid);
    EXPECT_LT(named.runner_up(centroid), 0);
    EXPECT_EQ(named.unpack().half_square, 3);
    EXPECT_EQ(named.unpack().residual, fresh.unpack().residual);
  }
}

TEST(RowStates, AForgottenRunnerUpCountsAmongTheRest) {
  kernels::SkipState state = {PackedNorms::pack({3, 0}).with_runner_up(7), PackedBounds::pack({1, 2, 4})};
  EXPECT_EQ(state.known_bounds(8).rest, 4);
  state.norms = PackedNorms::pack({3, 0});
  EXPECT_EQ(state.known_bounds(8).rest, 2);
}

}  // namespace
}  // namespace flashkmeans::test
