#include "cuda/tiling.hpp"

#include <gtest/gtest.h>

#include <set>

#include "cuda/search/costs.hpp"
#include "cuda/workspace.hpp"
#include "support/data.hpp"

namespace flashkmeans::gpu {
namespace {

constexpr Card kHopper = {true, 132};
constexpr Card kAda = {false, 128};

engine::Shape random_shape(test::Random& random) {
  const auto spread = [&](int bits) { return 1 + random.below(int64_t{1} << (1 + random.below(bits))); };
  return {.type = test::kAllTypes.at(random.below(6)),
          .dims = static_cast<int32_t>(spread(16)),
          .clusters = static_cast<int32_t>(spread(24)),
          .rows = spread(32),
          .aligned = random.below(2) == 0};
}

TEST(Tiling, EverySplitFitsItsScratchAndItsGroupNumbers) {
  test::Random random(1);
  for (int trial = 0; trial < 3000; ++trial) {
    engine::Shape shape = random_shape(random);
    const Card card = trial % 2 == 0 ? kHopper : kAda;
    const Tiling tiling = choose_tiling(shape, card);
    shape.block_rows = static_cast<int32_t>(std::min<int64_t>(shape.rows, best_block_rows(shape, tiling)));
    const auto rows = static_cast<int32_t>(1 + random.below(shape.block_rows));
    const int32_t tiles = choose_split_tiles(shape, tiling, card, {.rows = rows, .longest = rows});
    ASSERT_LE(tiles * tiling.format.centroids, kernels::kMostSplitCentroids);
    ASSERT_LE(int64_t{rows} * ceil_div(tiling.problem_tiles, tiles), output_slots(shape, tiling));
    ASSERT_GE(tiling.format.depth, shape.dims);
    ASSERT_EQ(tiling.format.for_wgmma, card.hopper && tiling.filter != Filter::few);
  }
}

TEST(Tiling, ScratchAndStateStayWithin48BytesARow) {
  for (const int32_t clusters : {64, 1024, 16384, 20000, 65536, 1 << 20}) {
    const auto bytes_for = [&](int64_t rows) {
      engine::Shape shape = {.dims = 128, .clusters = clusters, .rows = rows};
      const Tiling tiling = choose_tiling(shape, kHopper);
      shape.block_rows = static_cast<int32_t>(std::min<int64_t>(rows, best_block_rows(shape, tiling)));
      constexpr int64_t kLabelAndState = 4 + 16;
      return static_cast<int64_t>(Workspace(shape, tiling, nullptr).bytes) + rows * kLabelAndState;
    };
    constexpr int64_t kRows = 16 << 20;
    EXPECT_LE(bytes_for(2 * kRows) - bytes_for(kRows), 48 * kRows) << clusters << " clusters";
  }
}

TEST(Tiling, ListsOfTheNearestNeverGetAFoldedGrid) {
  EXPECT_EQ(choose_tiling({.dims = 129, .clusters = 100}, kAda).filter, Filter::mma_narrow);
  engine::Shape shape = {.dims = 129, .clusters = 100};
  shape.nearest = 2;
  EXPECT_EQ(choose_tiling(shape, kAda).filter, Filter::mma_wide);
}

TEST(Tiling, WgmmaIsRefusedOnOtherCards) {
  EXPECT_THROW(choose_tiling({.dims = 8, .clusters = 8, .tuning = {.kernel = Kernel::wgmma}}, kAda), Error);
}

TEST(TileFormat, GivesEveryPairItsOwnPlace) {
  for (const kernels::TileFormat format : {kernels::TileFormat{64, 16, true},
                                           {128, 96, true},
                                           {256, 192, true},
                                           {64, 160, false},
                                           {64, 8, false},
                                           {64, 16, false}}) {
    std::set<int32_t> offsets;
    for (int centroid = 0; centroid < format.centroids; ++centroid) {
      for (int pair = 0; pair < format.depth / 2; ++pair) offsets.insert(format.offset(centroid, pair));
    }
    EXPECT_EQ(std::ssize(offsets), format.operand_bytes() / 4);
    EXPECT_EQ(*offsets.rbegin(), format.operand_bytes() - 4);
  }
}

TEST(Tiling, ALastPassIsSearchedAsReadilyAsAnAssignment) {
  engine::Shape shape = {
      .dims = 128, .clusters = 65'536, .rows = 1 << 23, .block_rows = 1 << 20, .search = Switch::automatic};
  const auto worthwhile = [&] { return SearchCosts(shape, choose_tiling(shape, kHopper), kHopper, 0).worthwhile(); };
  const double beside_skipping = worthwhile();
  shape.has_lloyd = false;
  const double last = worthwhile();
  shape.iterates = false;
  EXPECT_EQ(last, worthwhile());
  EXPECT_GT(last, beside_skipping);
}

TEST(Tiling, OnlyRowsThatAreReadOnceAreLeftRaw) {
  const engine::Shape once = {.type = DType::bf16,
                              .dims = 128,
                              .clusters = 64,
                              .rows = 4096,
                              .block_rows = 4096,
                              .aligned = true,
                              .iterates = false,
                              .one_pass = true};
  EXPECT_FALSE(choose_tiling(once, kHopper).copies_rows());
  EXPECT_TRUE(choose_tiling(once, kAda).copies_rows());
  const auto copies_if = [&]<class T>(T engine::Shape::* field, T value) {
    engine::Shape shape = once;
    shape.*field = value;
    return choose_tiling(shape, kHopper).copies_rows();
  };
  EXPECT_TRUE(copies_if(&engine::Shape::one_pass, false));
  EXPECT_TRUE(copies_if(&engine::Shape::aligned, false));
  EXPECT_TRUE(copies_if(&engine::Shape::metric, Metric::cosine));
  EXPECT_TRUE(copies_if(&engine::Shape::search, Switch::on));
  EXPECT_TRUE(copies_if(&engine::Shape::dims, 264));

  // Rows that get a look may be searched, and then need their copy. Otherwise they stay raw.
  engine::Shape large = once;
  large.rows = large.block_rows = 1 << 20;
  large.clusters = 4096;
  large.search = Switch::automatic;
  const Tiling tiling = choose_tiling(large, kHopper);
  EXPECT_TRUE(tiling.reads_raw && tiling.search_depth > 0 && tiling.copies_rows());
}

}  // namespace
}  // namespace flashkmeans::gpu
