// A size limit always holds, nearly at the least inertia, with the same bits however the call is laid out.
#include <algorithm>

#include "base/distance.hpp"
#include "engine/errors.hpp"
#include "engine/harness.hpp"

namespace flashkmeans::test {
namespace {

Matrix distance_table(const Matrix& rows, const Matrix& centroids) {
  Matrix table(rows.rows, centroids.rows);
  for (int64_t row = 0; row < rows.rows; ++row) {
    for (int64_t cluster = 0; cluster < centroids.rows; ++cluster)
      table[row][cluster] = squared_distance(rows[row], centroids[cluster], static_cast<int>(rows.dims));
  }
  return table;
}

/// Exact: each row in turn enters by the shortest chain of moves that ends in a cluster with room.
double least_inertia(const Matrix& table, int64_t limit) {
  const int64_t clusters = table.dims;
  std::vector<__int128_t> units;  // Rounding could make a circle of moves look like a gain.
  units.reserve(table.values.size());
  const double largest = std::ranges::max(table.values);
  for (const double value : table.values)
    units.push_back(value > 0 ? static_cast<__int128_t>(value / largest * 0x1p110) : 0);
  std::vector<int64_t> labels;
  std::vector<int64_t> sizes(clusters);
  for (int64_t row = 0; row < table.rows; ++row) {
    std::vector cost(units.begin() + row * clusters, units.begin() + (row + 1) * clusters);
    std::vector<int64_t> arrival(clusters, row);
    for (bool shortened = true; std::exchange(shortened, false);) {
      for (int64_t other = 0; other < row; ++other) {
        for (int64_t to = 0; sizes[labels[other]] == limit && to < clusters; ++to) {
          const __int128_t through =
              cost[labels[other]] + units[other * clusters + to] - units[other * clusters + labels[other]];
          if (through >= cost[to]) continue;
          std::tie(cost[to], arrival[to], shortened) = std::tuple(through, other, true);
        }
      }
    }
    for (int64_t cluster = 0; cluster < clusters; ++cluster)
      cost[cluster] += sizes[cluster] == limit ? __int128_t{1} << 120 : 0;
    int64_t cluster = std::ranges::min_element(cost) - cost.begin();
    ++sizes[cluster];
    while (arrival[cluster] != row) cluster = std::exchange(labels[arrival[cluster]], cluster);
    labels.push_back(cluster);
  }
  double inertia = 0;
  for (int64_t row = 0; row < table.rows; ++row) inertia += table[row][labels[row]];
  return inertia;
}

/// With some equal rows, some far groups and some outliers, by turns.
Matrix awkward_rows(Random& random, int64_t count) {
  Matrix rows = blobs(count, 1 + random.below(9), 1 + random.below(6), random);
  const int64_t equal = random.below(3) == 0 ? random.below(count) : 0;
  const int64_t places = 1 + random.below(4);
  const double apart = std::pow(10.0, random.below(5));
  for (int64_t row = 0; row < count; ++row) {
    rows[row][0] += apart * (random.below(places) * random.below(2));
    if (row < equal) rows.set_row(row, rows[0]);
  }
  if (random.below(4) == 0) rows[count - 1][0] = 1e3 * apart;
  rows.stretch(std::ldexp(1.0, static_cast<int>(random.below(5) - 2) * 100), 0);
  return rows;
}

void expect_limit_kept(const Result& result, int64_t limit) {
  std::vector<int64_t> counts(result.clusters);
  for (const int32_t label : result.labels) ++counts.at(label);
  EXPECT_EQ(result.counts, counts);
  EXPECT_LE(std::ranges::max(counts), limit);
}

class LimitedRig : public Rig {
 public:
  LimitedRig(SizeLimit limit, int64_t clusters, const Resources& resources = {}, int gpu_count = 0, uint64_t seed = 0)
      : Rig(resources, gpu_count, seed), prices(clusters) {
    limit.prices = prices.data();
    engine->settings.limit = limit;
  }

  Result assign(const Rows& rows, const MatrixView& centroids) { return engine->run(rows, &centroids, {}, {}); }
  Result run(const Rows& rows, const Options& options, const std::optional<MiniBatch>& method) {
    return method ? train(rows, options, *method) : fit(rows, options);
  }

  std::vector<double> prices;
};

TEST(SizeLimits, InertiaIsWithinOnePercentOfTheExactOptimum) {
  for (uint64_t seed = 0; seed < 240; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const Matrix rows = awkward_rows(random, 30 + random.below(150));
    const int64_t clusters = 1 + random.below(20);
    const int64_t limit = ceil_div(rows.rows, clusters) + random.below(3) * random.below(3);
    LimitedRig rig({.max_size = limit}, clusters, {.threads = 1});
    const Options options{.clusters = clusters, .max_iter = 3, .seed = seed};
    const Result got = seed % 3 == 0   ? rig.assign(rows.view(), some_rows(rows, clusters).view())
                       : seed % 3 == 1 ? rig.fit(rows.view(), options)
                                       : rig.train(rows.view(), options, {2});
    expect_limit_kept(got, limit);
    const Matrix table = distance_table(rows, Matrix(rows.dims, got.centroids));
    double inertia = 0;
    for (int64_t row = 0; row < rows.rows; ++row) inertia += table[row][got.labels[row]];
    EXPECT_NEAR(got.problems[0].inertia, inertia, 1e-12 * inertia);
    EXPECT_LE(inertia, 1.01 * least_inertia(table, limit));
  }
}

TEST(SizeLimits, LabelsWithoutTheirProofAreNotReturned) {
  Random random(1);
  Matrix rows = blobs(40, 2, 1, random);
  rows.stretch(0x1p-520, 0);
  const Matrix centroids = some_rows(rows, 10);
  LimitedRig rig({.max_size = 4}, 10, {.threads = 1});
  EXPECT_TRUE(is_error(error_of([&] { rig.assign(rows.view(), centroids.view()); }), ErrorCode::invalid_data,
                       "scale the rows up"));
}

TEST(SizeLimits, ThousandsOfEqualRowsGetClustersOfTheirOwn) {
  Random random(1);
  Matrix rows = blobs(6000, 6, 10, random);
  for (int64_t row = 0; row < rows.rows; row += 2) rows.fill_row(row, 0);
  for (const auto& method : {std::optional<MiniBatch>(), std::optional(MiniBatch{8})}) {
    const Result got = LimitedRig({.balance = 1.05}, 40).run(rows.view(), {.clusters = 40, .max_iter = 10}, method);
    expect_limit_kept(got, 158);
    // The other rows are left with half of the clusters.
    const Result plain = Rig().fit(rows.view(), {.clusters = 21});
    EXPECT_LT(got.problems[0].inertia, 1.35 * plain.problems[0].inertia);
  }
  const Result alike = LimitedRig({.balance = 1}, 50).fit(Matrix(5000, 3).view(), {.clusters = 50});
  expect_limit_kept(alike, 100);
  EXPECT_EQ(alike.problems[0].inertia, 0);
}

/// Seeded rows and options, for either method.
struct LimitedCase {
  explicit LimitedCase(uint64_t seed) : random(seed) {
    options = {.clusters = 2 + random.below(30), .max_iter = 3, .seed = seed};
    options.n_init = 1 + (random.below(4) == 0 ? 1 : 0);
    options.metric = static_cast<Metric>(random.below(3));
    options.sample = random.below(4) == 0 ? 400 : 0;
    if (seed % 2 == 1) method = MiniBatch{1, static_cast<int>(random.below(3))};
    limit.max_size = ceil_div(rows.rows, options.clusters) + random.below(6);
  }

  Random random;
  DType type = kAllTypes[random.below(kAllTypes.size())];
  Matrix rows = blobs_of(type, 600 + random.below(600), 1 + random.below(20), 5, random);
  CountingSource source{rows, type};
  Options options;
  std::optional<MiniBatch> method;
  SizeLimit limit;
};

TEST(SizeLimits, NoBudgetDeviceOrRankChangesABit) {
  for (uint64_t seed = 0; seed < 12; ++seed) {
    SCOPED_TRACE(seed);
    const LimitedCase c(seed);
    LimitedRig plain(c.limit, c.options.clusters, {.threads = 1});
    const Result want = plain.run(c.rows.view(), c.options, c.method);
    expect_limit_kept(want, c.limit.max_size);
    const auto expect_same_with = [&](const Resources& resources, int gpus) {
      LimitedRig rig(c.limit, c.options.clusters, resources, gpus, seed);
      const Result got = rig.run(c.source, c.options, c.method);
      expect_same(got, want);
      EXPECT_EQ(rig.prices, plain.prices);
      if (resources.device_memory == 0) return;
      EXPECT_LE(rig.gpu().counters.peak_bytes[0], resources.device_memory);
      EXPECT_LE(rig.gpu().counters.peak_bytes[1], resources.host_memory);
    };
    expect_same_with({.threads = 3, .tuning = {.block_rows = 97}}, 0);
    expect_same_with({}, 2);
    try {
      expect_same_with({.device_memory = 1, .host_memory = 1, .threads = 2}, 1);
      ADD_FAILURE() << "one byte was enough";
    } catch (const engine::BudgetError& refusal) {
      expect_same_with({.device_memory = refusal.device.needed, .host_memory = refusal.host.needed, .threads = 2}, 1);
    }
    if (seed % 3 != 0) continue;
    for (const auto& error : on_ranks(3, [&](Communicator& ranks) {
           expect_same_with({.threads = 1, .communicator = &ranks}, ranks.rank() % 2);
         }))
      EXPECT_FALSE(error) << error->what();
  }
}

TEST(SizeLimits, EveryCheckpointResumesToTheSameBits) {
  for (uint64_t seed = 0; seed < 12; ++seed) {
    SCOPED_TRACE(seed);
    LimitedCase c(seed);
    LimitedRig plain(c.limit, c.options.clusters);
    const Result want = plain.run(c.source, c.options, c.method);
    std::vector<Checkpoint> saved;
    c.options.on_checkpoint = [&](const Checkpoint& checkpoint) { saved.push_back(checkpoint); };
    c.options.checkpoint_seconds = 0;
    c.options.on_progress = [&](const Progress& now) {
      return now.phase != Phase::labelling || now.run + 1 < c.options.n_init;
    };
    EXPECT_TRUE(is_error(error_of([&] { LimitedRig(c.limit, c.options.clusters).run(c.source, c.options, c.method); }),
                         ErrorCode::cancelled));
    c.options.on_checkpoint = nullptr;
    c.options.on_progress = nullptr;
    for (const int64_t back : {int64_t{0}, int64_t{2}, c.random.below(std::ssize(saved))}) {
      c.options.resume = &saved[std::max<int64_t>(0, std::ssize(saved) - 1 - back)];
      LimitedRig rig(c.limit, c.options.clusters, {}, static_cast<int>(back % 2));
      expect_same(rig.run(c.source, c.options, c.method), want);
      EXPECT_EQ(rig.prices, plain.prices);
    }
  }
}

TEST(SizeLimits, GivenPricesLabelExactlyAlsoAmongTies) {
  Random random(2);
  Matrix rows(2000, 5);
  for (double& value : rows.values) value = random.below(3);
  const CountingSource source(rows, DType::u8);
  const Matrix centroids = some_rows(rows, 60);
  const MatrixView view = centroids.view();
  std::vector<double> prices(centroids.rows);
  for (double& price : prices) price = random.below(4);  // Their roots are rounded, but their sums tie.
  Matrix costs = distance_table(rows, centroids);
  std::vector<int32_t> want;
  for (int64_t row = 0; row < rows.rows; ++row) {
    std::transform(prices.begin(), prices.end(), costs[row], costs[row], std::plus());
    want.push_back(static_cast<int32_t>(std::min_element(costs[row], costs[row] + costs.dims) - costs[row]));
  }
  for (const int gpus : {0, 2}) {
    Rig rig({.tuning = {.block_rows = 300}}, gpus);
    rig.engine->settings.prices = prices;
    source.rows_read = 0;
    EXPECT_EQ(rig.engine->run(source, &view, {}, {}).labels, want);
    EXPECT_EQ(source.passes(), 1);
  }
}

TEST(SizeLimits, WhatCannotBeMetIsRefusedBeforeARowIsRead) {
  Random random(3);
  const Matrix rows = blobs(1000, 4, 3, random);
  const Matrix weights(1, std::vector(1000, 1.0));
  const CountingSource source(rows, DType::f64);
  const auto refuses = [&](const SizeLimit& limit, const Options& options, const std::string& words) {
    return is_error(error_of([&] { LimitedRig(limit, 9).fit(source, options); }), ErrorCode::invalid_argument, words);
  };
  EXPECT_TRUE(refuses({.max_size = 111}, {.clusters = 9}, "at least 112"));
  EXPECT_TRUE(refuses({.balance = 0.99}, {.clusters = 9}, "at least 1"));
  EXPECT_TRUE(refuses({.max_size = 200, .balance = 2}, {.clusters = 9}, "not both"));
  EXPECT_TRUE(refuses({.balance = 2}, {.clusters = 9, .weights = weights.view()}, "no weights"));
  EXPECT_TRUE(refuses({.balance = 2}, {.clusters = 9, .relabel = false}, "relabel"));
  EXPECT_TRUE(refuses({}, {.clusters = 9}, "only under a size limit"));
  EXPECT_EQ(source.rows_read, 0);
  EXPECT_EQ(engine::most_rows({.balance = 1.1}, 1000, 10), 110);
}

}  // namespace
}  // namespace flashkmeans::test
