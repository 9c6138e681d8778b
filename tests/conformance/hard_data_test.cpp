// Data that low precision gets wrong, and shapes on both sides of every tile size.
#include <cmath>
#include <sstream>

#include "conformance/fixture.hpp"

namespace flashkmeans::test {
namespace {

/// One for each family of kernels.
constexpr std::array kWidths = {3, 16, 64, 128, 300};

std::string text(double value) {
  std::ostringstream out;
  out << value;
  return out.str();
}

/// After the rows were changed.
void restart(Problem& problem) {
  problem.rows.round_to(problem.type);
  problem.start = some_rows(problem.rows, problem.start.rows);
}

TEST_P(Conformance, TiesGoToTheLowestIndex) {
  for (const int dims : kWidths) {
    for (const DType type : {DType::u8, DType::f32}) {
      Problem problem = make_problem(type, 1001, dims, 150);
      Random random(dims);
      for (double& value : problem.rows.values)
        value = random.below(dims) < 3 ? static_cast<double>(random.below(3)) : 0;
      restart(problem);
      check("lattice", problem);
    }
  }
}

TEST_P(Conformance, Duplicates) {
  for (const int dims : kWidths) {
    Problem problem = make_problem(DType::f32, 701, dims, 140);
    for (int cluster = 5; cluster < 140; ++cluster) problem.start.set_row(cluster, problem.start[cluster % 5]);
    check("centroids", problem);
    for (int row = 7; row < 701; ++row) problem.rows.set_row(row, problem.rows[row % 7]);
    restart(problem);
    check("seven distinct rows", problem);
    for (const double value : {0.0, 0.1}) {
      problem.rows.stretch(0, value);
      restart(problem);
      check("all " + text(value), problem);
    }
  }
}

TEST_P(Conformance, NearTies) {
  for (const int dims : kWidths) {
    Random random(dims);
    Problem problem = make_problem(DType::f64, 1001, dims, 70);
    for (int row = 0; row < 1001; ++row) {
      const int64_t first = random.below(70);
      const double* a = problem.start[first];
      const double* b = problem.start[(first + 1 + random.below(69)) % 70];
      const double share = 0.5 + std::ldexp(random.normal(), -6 - row % 50);
      for (int j = 0; j < dims; ++j) problem.rows[row][j] = a[j] + share * (b[j] - a[j]);
    }
    check("rows between two centroids", problem);

    for (const int family : {2, 3, 35}) {
      problem = make_problem(DType::f32, 601, dims, 140);
      for (int cluster = 140 / family; cluster < 140; ++cluster) {
        const double* model = problem.start[cluster % (140 / family)];
        const int exponent = -8 - static_cast<int>(random.below(44));
        for (int j = 0; j < dims; ++j) problem.start[cluster][j] = model[j] + std::ldexp(random.normal(), exponent);
      }
      check("centroids in close families of " + std::to_string(family), problem);
    }
  }
}

TEST_P(Conformance, Outliers) {
  int round = 0;
  for (const auto& [type, outlier] : {std::pair{DType::f16, 65504.0},
                                      {DType::f32, 1e4},
                                      {DType::f32, -1e8},
                                      {DType::bf16, 1e30},
                                      {DType::f32, 3e38},
                                      {DType::f64, 1e17},
                                      {DType::f64, -1e100}}) {
    for (const int row : {0, 433}) {  // The first is also a starting centroid.
      Problem problem = make_problem(type, 801, kWidths[++round % kWidths.size()], 20);
      problem.max_iter = 3;
      problem.rows[row][1] = outlier;
      problem.rows.fill_row(800, -outlier);
      restart(problem);
      check(text(outlier) + " in row " + std::to_string(row), problem);
    }
  }
  for (const DType type : {DType::u8, DType::f16, DType::f32}) {
    Problem problem = make_problem(type, 801, 32, 20);
    problem.start.fill_row(3, 1e30);
    problem.empty = EmptyClusters::keep;
    check("a far centroid", problem);
    problem.start.stretch(1e6, 1e7);
    check("only far centroids", problem);
  }
}

TEST_P(Conformance, MagnitudesAndOffsets) {
  int round = 0;
  for (const auto& [type, scale, offset] : {std::tuple{DType::f64, 1e-320, 0.0},
                                            {DType::f64, 1e-170, 0.0},
                                            {DType::f64, 1e-161, 0.0},
                                            {DType::f64, 1e-100, 0.0},
                                            {DType::f64, 1e99, 0.0},
                                            {DType::f64, 1.0, 1e12},
                                            {DType::f64, 1e85, -9e99},
                                            {DType::f32, 1e-42, 0.0},
                                            {DType::f32, 1e-20, 0.0},
                                            {DType::f32, 1e37, 0.0},
                                            {DType::f32, 1.0, 1e6},
                                            {DType::f16, 1e-6, 0.0},
                                            {DType::f16, 2e4, 0.0},
                                            {DType::f16, 8.0, 2000.0},
                                            {DType::bf16, 1e30, 0.0},
                                            {DType::bf16, 1e-38, 0.0}}) {
    for (const Metric metric : {Metric::l2, Metric::cosine, Metric::dot}) {
      Problem problem = make_problem(type, 301, kWidths[++round % kWidths.size()], 10);
      problem.rows.stretch(scale, offset);
      problem.metric = metric;
      restart(problem);
      check("scale " + text(scale) + ", offset " + text(offset), problem);
    }
  }
}

TEST_P(Conformance, MixedMagnitudes) {
  for (const int dims : kWidths) {
    Random random(dims);
    const Problem plain = make_problem(DType::f64, 501, dims, 30);
    Problem problem = plain;
    for (int i = 0; i < 501 * dims; ++i) problem.rows.values[i] *= std::ldexp(1.0, i / dims % 61 * 15 - 600);
    restart(problem);
    check("by row", problem);

    problem = plain;
    for (int i = 0; i < 501 * dims; ++i) problem.rows.values[i] *= std::ldexp(1.0, -(i % dims % 9) * 5);
    restart(problem);
    check("by column", problem);

    problem = plain;
    for (int i = 0; i < 501 * dims; ++i) problem.rows.values[i] += i / dims % 2 == 0 ? 1e7 : -1e7;
    restart(problem);
    check("two distant groups", problem);

    problem = plain;
    problem.weights = make_weights(501);
    for (double& weight : problem.weights) weight *= std::ldexp(1.0, static_cast<int>(random.below(1300)) - 1000);
    check("weights", problem);
  }
}

TEST_P(Conformance, SumsCancelExactly) {
  Problem problem = make_problem(DType::f64, 3001, 7, 1);
  for (int row = 0; row < 1000; ++row) {
    for (int j = 0; j < 7; ++j) problem.rows[3000 - row][j] = -(problem.rows[row][j] *= std::ldexp(1.0, row % 300));
  }
  check("one cluster", problem);
}

TEST_P(Conformance, EveryWidth) {
  int round = 0;
  for (const int edge :
       {2, 5, 8, 12, 16, 24, 32, 48, 64, 80, 96, 128, 160, 192, 256, 320, 384, 512, 768, 1024, 2048, 4096}) {
    for (const int dims : {edge - 1, edge, edge + 1}) {
      const int64_t clusters = edge > 512 ? 19 : std::array{37, 131, 70, 9, 260}[round % 5];
      check("width", make_problem(kAllTypes[round % kAllTypes.size()], edge > 512 ? 151 : 397, dims, clusters));
      round += dims > edge ? 2 : 1;
    }
    ++round;
  }
  check("wide with many clusters", make_problem(DType::f16, 601, 1000, 300));
  check("the widest", make_problem(DType::u8, 9, 65536, 3));
}

TEST_P(Conformance, WideRowsWithAPartialLastTile) {
  for (const int groups : {6, 7, 9})
    check("groups", make_problem(DType::f16, 64 * groups + 30, groups == 7 ? 392 : 136, 64 * groups - 5));
}

TEST_P(Conformance, EveryClusterCount) {
  int round = 0;
  for (const int edge : {2, 8, 16, 32, 64, 128, 192, 256, 512, 1024, 2048}) {
    for (const int clusters : {edge - 1, edge, edge + 1}) {
      const int dims = std::array{4, 16, 33, 128, 7, 64, 264}[++round % (edge > 512 ? 3 : 7)];
      check("clusters", make_problem(kAllTypes[round % kAllTypes.size()], 2 * edge + 301, dims, clusters));
    }
  }
  for (const auto& [dims, clusters] : {std::pair{40, 4097},
                                       {8, 16383},
                                       {16, 16384},
                                       {3, 16385},
                                       {128, 16500},
                                       {260, 17000},
                                       {24, 20001},
                                       {5, 70001}}) {
    Problem problem = make_problem(DType::f32, clusters + 201, dims, 50);
    problem.start = some_rows(problem.rows, clusters);
    problem.rows = some_rows(problem.rows, dims > 100 ? 101 : 401);
    problem.rows.stretch(1, 0.03125);
    problem.rows.round_to(DType::f32);
    problem.max_iter = 1;
    problem.relabel = false;
    problem.empty = EmptyClusters::keep;
    check("more centroids than rows", problem);
  }
  check("a fit with many clusters", make_problem(DType::f32, 17001, 2, 16390));
}

TEST_P(Conformance, EveryRowCount) {
  int round = 0;
  for (const int rows : {1, 2, 15, 17, 63, 64, 65, 127, 128, 129, 191, 193, 255, 257, 383, 385, 1023, 1025}) {
    const int dims = kWidths[++round % kWidths.size()];
    check("rows", make_problem(kAllTypes[round % kAllTypes.size()], rows, dims, std::min(rows, 17)));
  }
  check("many tiles", make_problem(DType::f32, 300001, 4, 33));
  check("many tiles", make_problem(DType::f16, 60001, 64, 130));
  Problem skewed = make_problem(DType::u8, 100001, 16, 20);
  for (int row = 0; row < 100001; ++row) {
    for (int j = 0; j < 16 && row % 100 != 0; ++j) skewed.rows[row][j] = std::floor(skewed.rows[row][j] / 128);
  }
  check("one giant cluster", skewed);
}

TEST_P(Conformance, RandomProblems) {
  for (int seed = 0; seed < 100; ++seed) {
    Random random(seed);
    const auto up_to = [&](double most) { return static_cast<int64_t>(std::pow(most, random.uniform())); };
    const DType type = kAllTypes[random.below(6)];
    const int64_t dims = up_to(600);
    const int64_t clusters = up_to(dims > 100 ? 150 : 500);
    Problem problem = make_problem(type, (clusters + up_to(1500)) | 1, dims, clusters, seed);
    if (size_of(type) > 1) {
      const int range = type == DType::f16 ? 8 : type == DType::f64 ? 280 : 90;
      const double scale = std::ldexp(1 + random.uniform(), static_cast<int>(random.below(2 * int64_t{range})) - range);
      const auto offset = static_cast<double>(random.below(2) * up_to(std::pow(8.0, size_of(type))));
      problem.rows.stretch(scale, scale * offset);
    }
    restart(problem);
    problem.metric = std::array{Metric::l2, Metric::l2, Metric::cosine, Metric::dot}[random.below(4)];
    problem.empty = random.below(4) == 0 ? EmptyClusters::keep : EmptyClusters::farthest;
    problem.max_iter = 1 + static_cast<int>(random.below(6));
    if (random.below(4) == 0) problem.weights = make_weights(problem.rows.rows, seed);
    if (random.below(6) == 0) problem.frozen = random.below(clusters);
    check("seed " + std::to_string(seed), {problem}, random.below(4) == 0 ? Layout::strided : Layout::dense);
  }
}

}  // namespace
}  // namespace flashkmeans::test
