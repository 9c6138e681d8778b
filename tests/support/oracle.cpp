#include "support/oracle.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <thread>

#include "support/big_sum.hpp"

// Where FMA is not in the baseline, std::fma would be a call for every term.
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__)
#define WITH_FMA_WHERE_PRESENT [[gnu::target_clones("fma", "default")]]
#else
#define WITH_FMA_WHERE_PRESENT
#endif

namespace flashkmeans::test {
namespace {

constexpr int64_t kLanes = 32;
constexpr int64_t kGroup = 16;

/// The squared distances to `kPoints` points that are stored coordinate by coordinate. Coordinate j is added to lane
/// j mod 32 with one rounding, and then neighbouring lanes are added pairwise.
template <int64_t kPoints>
[[gnu::always_inline]] inline void distances(const double* row, const double* points, int64_t dims, double* out) {
  double lanes[kLanes][kPoints];
  const int64_t used = std::min(kLanes, dims);
  for (int64_t lane = 0; lane < used; ++lane) {
    double sums[kPoints] = {};
    for (int64_t j = lane; j < dims; j += kLanes) {
#pragma GCC unroll 4
      for (int64_t p = 0; p < kPoints; ++p) {
        const double difference = row[j] - points[j * kPoints + p];
        sums[p] = std::fma(difference, difference, sums[p]);
      }
    }
    for (int64_t p = 0; p < kPoints; ++p) lanes[lane][p] = sums[p];
  }
  for (int64_t step = 1; step < used; step *= 2) {
    for (int64_t lane = 0; lane + step < used; lane += 2 * step) {
      for (int64_t p = 0; p < kPoints; ++p) lanes[lane][p] += lanes[lane + step][p];
    }
  }
  if (used > 0) std::copy_n(lanes[0], kPoints, out);
}

WITH_FMA_WHERE_PRESENT void offer_group(const double* row, const double* group, int64_t dims, int64_t first,
                                        int64_t clusters, int32_t& label, double& nearest) {
  double found[kGroup] = {};
  distances<kGroup>(row, group, dims, found);
  for (int64_t p = 0; p < kGroup && first + p < clusters; ++p) {
    if (found[p] < nearest) {
      nearest = found[p];
      label = static_cast<int32_t>(first + p);
    }
  }
}

/// Calls `body(first, end)` on shares of [0, count), with threads if there is enough `work`.
template <class Body>
void in_parallel(int64_t count, int64_t work, const Body& body) {
  const int64_t shares = std::clamp<int64_t>(work >> 21, 1, std::clamp(std::thread::hardware_concurrency(), 1U, 16U));
  std::vector<std::jthread> threads;
  for (int64_t share = 1; share < shares; ++share) {
    threads.emplace_back(body, share * count / shares, (share + 1) * count / shares);
  }
  body(0, count / shares);
}

void scale_to_unit(double* values, int64_t dims) {
  const std::vector<double> zero(dims);
  const double squares = oracle_distance(values, zero.data(), dims);
  double length = std::sqrt(squares);
  if (squares < 0x1p-900) {
    std::vector<double> enlarged(values, values + dims);
    for (double& value : enlarged) value *= 0x1p600;
    length = std::sqrt(oracle_distance(enlarged.data(), zero.data(), dims)) * 0x1p-600;
  }
  for (int64_t j = 0; j < dims && length > 0; ++j) values[j] /= length;
}

double weight_of(const std::vector<double>& weights, int64_t row) { return weights.empty() ? 1 : weights[row]; }

double mean_variance(const Matrix& rows) {
  long double scatter = 0;
  for (int64_t j = 0; j < rows.dims; ++j) {
    long double mean = 0;
    for (int64_t row = 0; row < rows.rows; ++row) mean += rows[row][j];
    mean /= rows.rows;
    for (int64_t row = 0; row < rows.rows; ++row) scatter += (rows[row][j] - mean) * (rows[row][j] - mean);
  }
  return static_cast<double>(scatter / rows.rows / rows.dims);
}

/// Hands the farthest rows to the empty clusters, and returns how many it handed over.
int64_t refill(const Problem& problem, const std::vector<double>& distances, std::vector<int32_t>& members) {
  std::vector<bool> has_weight(problem.start.rows);
  std::vector<int64_t> candidates;
  for (int64_t row = 0; row < problem.rows.rows; ++row) {
    if (weight_of(problem.weights, row) == 0) continue;
    has_weight[members[row]] = true;
    if (distances[row] > 0) candidates.push_back(row);
  }
  if (std::find(has_weight.begin(), has_weight.end(), false) == has_weight.end()) return 0;
  std::stable_sort(candidates.begin(), candidates.end(),
                   [&](int64_t a, int64_t b) { return distances[a] > distances[b]; });
  int64_t taken = 0;
  for (int64_t cluster = problem.frozen; cluster < problem.start.rows && taken < std::ssize(candidates); ++cluster) {
    if (!has_weight[cluster]) members[candidates[taken++]] = static_cast<int32_t>(cluster);
  }
  return taken;
}

Matrix update(const Problem& problem, const Matrix& rows, const std::vector<int32_t>& members, Matrix centroids) {
  std::vector<std::vector<int64_t>> rows_of(centroids.rows);
  for (int64_t row = 0; row < rows.rows; ++row) rows_of[members[row]].push_back(row);
  in_parallel(centroids.rows, 16 * rows.rows * rows.dims, [&](int64_t first, int64_t end) {
    for (int64_t cluster = std::max(first, problem.frozen); cluster < end; ++cluster) {
      BigSum weights;
      for (const int64_t row : rows_of[cluster]) weights.add(weight_of(problem.weights, row));
      const double mass = weights.rounded();
      if (mass == 0) continue;
      for (int64_t j = 0; j < rows.dims; ++j) {
        BigSum sum;
        for (const int64_t row : rows_of[cluster]) sum.add(weight_of(problem.weights, row) * rows[row][j]);
        centroids[cluster][j] = sum.rounded() / mass;
      }
      if (problem.metric != Metric::l2) scale_to_unit(centroids[cluster], rows.dims);
    }
  });
  return centroids;
}

}  // namespace

double oracle_distance(const double* a, const double* b, int64_t dims) {
  double distance = 0;
  distances<1>(a, b, dims, &distance);
  return distance;
}

Matrix unit_rows(Matrix matrix) {
  for (int64_t row = 0; row < matrix.rows; ++row) scale_to_unit(matrix[row], matrix.dims);
  return matrix;
}

Labelling oracle_assign(const Matrix& rows, const Matrix& centroids, const std::vector<double>& weights) {
  const int64_t dims = rows.dims;
  Matrix groups((centroids.rows + kGroup - 1) / kGroup, dims * kGroup);
  for (int64_t cluster = 0; cluster < centroids.rows; ++cluster) {
    for (int64_t j = 0; j < dims; ++j) groups[cluster / kGroup][j * kGroup + cluster % kGroup] = centroids[cluster][j];
  }
  Labelling found = {.labels = std::vector<int32_t>(rows.rows),
                     .distances = std::vector<double>(rows.rows, std::numeric_limits<double>::infinity()),
                     .counts = std::vector<int64_t>(centroids.rows)};
  in_parallel(rows.rows, rows.rows * centroids.rows * (dims + 8), [&](int64_t first, int64_t end) {
    for (int64_t row = first; row < end; ++row) {
      for (int64_t group = 0; group < groups.rows; ++group) {
        offer_group(rows[row], groups[group], dims, group * kGroup, centroids.rows, found.labels[row],
                    found.distances[row]);
      }
    }
  });
  BigSum inertia;
  for (int64_t row = 0; row < rows.rows; ++row) {
    ++found.counts[found.labels[row]];
    inertia.add(weight_of(weights, row) * found.distances[row]);
  }
  found.inertia = inertia.rounded();
  return found;
}

Lists oracle_nearest(const Matrix& rows, const Matrix& centroids, int count) {
  Lists lists;
  std::vector<std::pair<double, int32_t>> all(centroids.rows);
  for (int64_t row = 0; row < rows.rows; ++row) {
    for (int32_t k = 0; k < centroids.rows; ++k) all[k] = {oracle_distance(rows[row], centroids[k], rows.dims), k};
    std::partial_sort(all.begin(), all.begin() + count, all.end());
    for (int place = 0; place < count; ++place) {
      lists.distances.push_back(all[place].first);
      lists.centroids.push_back(all[place].second);
    }
  }
  return lists;
}

Solution oracle_fit(const Problem& problem) {
  const Matrix rows = problem.metric == Metric::cosine ? unit_rows(problem.rows) : problem.rows;
  const double threshold = problem.tol > 0 ? problem.tol * mean_variance(rows) : 0;
  Solution solution;
  solution.centroids = problem.metric == Metric::l2 ? problem.start : unit_rows(problem.start);
  while (!solution.converged && std::ssize(solution.history) < problem.max_iter) {
    Labelling current = oracle_assign(rows, solution.centroids, problem.weights);
    if (solution.history.empty()) solution.first = current;
    IterationStats stats;
    std::vector<int32_t> members = current.labels;
    if (problem.empty == EmptyClusters::farthest) stats.refilled = refill(problem, current.distances, members);
    Matrix moved = update(problem, rows, members, solution.centroids);
    for (int64_t k = 0; k < moved.rows; ++k) stats.shift += oracle_distance(moved[k], solution.centroids[k], rows.dims);

    solution.converged = current.labels == solution.last.labels || stats.shift <= threshold;
    solution.centroids = std::move(moved);
    solution.last = std::move(current);
    solution.history.push_back(stats);
  }
  if (problem.relabel) solution.last = oracle_assign(rows, solution.centroids, problem.weights);
  return solution;
}

Options options_of(const Problem& problem) {
  Options options = {.start = problem.start.view(),
                     .frozen = problem.frozen,
                     .max_iter = problem.max_iter,
                     .tol = problem.tol,
                     .metric = problem.metric,
                     .empty = problem.empty,
                     .relabel = problem.relabel};
  if (!problem.weights.empty()) {
    options.weights = MatrixView{problem.weights.data(), DType::f64, std::ssize(problem.weights), 1};
  }
  return options;
}

}  // namespace flashkmeans::test
