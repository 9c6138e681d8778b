#include "engine/stages/seeding/plus_plus.hpp"

#include <algorithm>
#include <numbers>
#include <numeric>

#include "base/trace.hpp"
#include "engine/stages/seeding/scorer.hpp"

namespace flashkmeans::engine {
namespace {

constexpr int32_t kMostGreedyPicks = 2048;
constexpr int64_t kMostGreedyWork = int64_t{1} << 33;  // About a second on two cores.

/// 2 + ln(picks), as scikit-learn has it, without a library's logarithm.
int32_t usual_trials(int32_t picks) {
  int32_t trials = 2;
  for (double power = std::numbers::e; power <= picks && trials < kMaxTrials; ++trials) power *= std::numbers::e;
  return trials;
}

/// How carefully rounds choose. Narrow rows gain most from care, and are the cheapest to score.
struct Care {
  int32_t trials;  ///< For each centre. With one, the final inertia on blobs is up to 3x as high.
  int32_t parts;   ///< A round takes at most one of this many parts of the centres that are left,
  int32_t grains;  ///< but need not be smaller than one of this many parts of all.
};

Care care_for(const Task& task) { return task.dims() <= 32 ? Care{6, 6, 512} : Care{4, 3, 128}; }

/// So few centres seldom fall into one cluster, and are taken without trials.
bool is_early(int32_t chosen, int32_t clusters) { return chosen <= clusters / 64; }

/// Rounds grow with the centres chosen and shrink towards the end, when few clusters are still without one.
int32_t round_size(int32_t chosen, int32_t clusters, const Care& care) {
  const int32_t left = clusters - chosen;
  const int32_t growth = is_early(chosen, clusters) ? chosen : chosen / 2;
  return std::clamp(std::min(growth, std::max(left / care.parts, clusters / care.grains)), 1, left);
}

/// The largest round is where its growth meets its shrinking.
int32_t most_round_trials(const Task& task) {
  const Care care = care_for(task);
  return care.trials * std::max(1, task.clusters / (care.parts + 2));
}

struct GreedyArrays {
  /// `capacity` takes the place of the number of rows of a single problem.
  GreedyArrays(Carver& carver, const Executor& exec, const Task& task, RowBlock rows, const GreedyDraw& draw,
               bool with_divisors, int64_t capacity) {
    // The back end gets the given centres as its first rows.
    const bool widens = draw.given > 0 || (task.cosine() && !with_divisors);
    if (widens) rows.type = DType::f64;
    size_t scratch_bytes = 0;
    for (const int64_t count : {int64_t{rows.rows}, capacity}) {
      if (rows.problems == 1) rows.rows = rows.longest = static_cast<int32_t>(count + draw.given);
      scratch_bytes = std::max(scratch_bytes, exec.ops.greedy_scratch(rows, draw));
    }
    scratch = carver.device(static_cast<int64_t>(scratch_bytes));
    picks = carver.device<int32_t>(int64_t{rows.problems} * draw.picks);
    stored = carver.device(int64_t{rows.problems} * draw.picks * rows.dims * size_of(rows.type));
    widened = carver.device<double>(widens ? int64_t{rows.rows} * rows.dims : 0);
    weights = carver.device<double>(draw.given > 0 ? rows.rows : 0);
    if (draw.given > 0) carver.allow({0, bytes_for<double>(rows.rows)});
  }

  std::byte* scratch;
  int32_t* picks;
  std::byte* stored;
  double* widened;
  double* weights;
};

struct RoundArrays {
  RoundArrays(Carver& carver, const Task& task, const Layout& layout, int64_t rows)
      : most(most_round_trials(task)),
        divisors(carver.device<double>(task.cosine() ? rows : 0)),
        picks(carver.device<int32_t>(most)),
        stored(carver.device(most * task.rows.row_bytes())),
        tried(carver.device<double>(int64_t{most} * task.dims())) {
    carver.allow({0, 3 * bytes_for<double>(rows) + 2 * bytes_for<double>(std::min(rows, layout.return_rows) + most)});
  }

  int32_t most;
  double* divisors;
  int32_t* picks;
  std::byte* stored;
  double* tried;
};

void copy_picks(const Executor& exec, const RowBlock& rows, const int32_t* picks, int32_t count, std::byte* stored,
                bool unit, double* out) {
  exec.ops.gather(rows, picks, count, stored);
  exec.ops.widen(dense_block(stored, rows.type, rows.dims, count), unit, out, nullptr);
}

/// Each row's weight times its squared distance to the nearest centre so far.
class Masses {
 public:
  Masses(ThreadPool& threads, std::vector<double> weights)
      : threads_(threads), weights_(std::move(weights)), groups_(ceil_div(std::ssize(weights_), kGroup)) {
    const double heaviest = *std::max_element(weights_.begin(), weights_.end());
    for (double& weight : weights_) weight /= heaviest;
    masses_ = weights_;
  }

  void lower(const RowResults& piece, bool first_centres) {
    in_parallel(piece.count, kGrain, [&](int64_t i) {
      const double mass = weights_[piece.first + i] * piece.distances[i];
      masses_[piece.first + i] = first_centres ? mass : std::min(mass, masses_[piece.first + i]);
    });
  }

  /// Adds to each trial the mass that it would take from the rows nearest to it. Rows come in order.
  void credit(const RowResults& piece, std::vector<double>& gains) {
    credits_.resize(std::max<size_t>(credits_.size(), piece.count));
    std::vector<int64_t> ends(ceil_div(piece.count, kGrain));
    threads_.run(std::ssize(ends), [&](int64_t task, int /*worker*/) {
      int64_t kept = task * kGrain;
      for (int64_t i = kept, end = std::min(piece.count, i + kGrain); i < end; ++i) {
        const double gain = masses_[piece.first + i] - weights_[piece.first + i] * piece.distances[i];
        credits_[kept] = {piece.labels[i], gain};
        kept += gain > 0 ? 1 : 0;
      }
      ends[task] = kept;
    });
    for (int64_t task = 0; task < std::ssize(ends); ++task) {
      for (int64_t i = task * kGrain; i < ends[task]; ++i) gains[credits_[i].first] += credits_[i].second;
    }
  }

  /// One row from each of `count` equal shares of the total mass, without repeats. Empty if no mass is left.
  std::vector<int32_t> draw(int32_t count, RandomStream random) {
    in_parallel(std::ssize(groups_), kGrain / kGroup, [&](int64_t group) {
      const double* masses = masses_.data() + group * kGroup;
      groups_[group] = std::accumulate(masses, masses + size_of_group(group), 0.0);
    });
    std::partial_sum(groups_.begin(), groups_.end(), groups_.begin());
    const double total = groups_.back();
    std::vector<int32_t> picks(total > 0 ? count : 0);
    const auto last = std::lower_bound(groups_.begin(), groups_.end(), total);
    in_parallel(std::ssize(picks), kGrain / 16, [&](int64_t share) {
      double target = (static_cast<double>(share) + random.uniform(share)) / count * total;
      const int64_t group = std::upper_bound(groups_.begin(), last, target) - groups_.begin();
      target -= group > 0 ? groups_[group - 1] : 0;
      const double* masses = masses_.data() + group * kGroup;
      picks[share] = static_cast<int32_t>(group * kGroup +
                                          descend(size_of_group(group), target, [&](int i) { return masses[i]; }));
    });
    picks.erase(std::unique(picks.begin(), picks.end()), picks.end());
    return picks;
  }

  [[nodiscard]] int32_t heaviest_row() const {
    return static_cast<int32_t>(std::max_element(weights_.begin(), weights_.end()) - weights_.begin());
  }

 private:
  static constexpr int64_t kGroup = 64;
  static constexpr int64_t kGrain = 8192;

  [[nodiscard]] int size_of_group(int64_t group) const {
    return static_cast<int>(std::min(kGroup, std::ssize(masses_) - group * kGroup));
  }

  template <class Body>
  void in_parallel(int64_t count, int64_t grain, const Body& body) {
    threads_.run(ceil_div(count, grain), [&](int64_t task, int /*worker*/) {
      for (int64_t i = task * grain, end = std::min(count, i + grain); i < end; ++i) body(i);
    });
  }

  ThreadPool& threads_;
  std::vector<double> weights_;
  std::vector<double> groups_;
  std::vector<double> masses_;
  std::vector<std::pair<int32_t, double>> credits_;
};

/// Trials in one cluster split its gain, so the best ones are seldom neighbours.
std::vector<int32_t> best_trials(const std::vector<int32_t>& trials, const std::vector<double>& gains, int32_t count) {
  std::vector<int32_t> best(trials.size());
  std::iota(best.begin(), best.end(), 0);
  std::nth_element(best.begin(), best.begin() + count, best.end(),
                   [&](int32_t a, int32_t b) { return gains[a] != gains[b] ? gains[a] > gains[b] : a < b; });
  best.resize(count);
  std::sort(best.begin(), best.end());
  for (int32_t& trial : best) trial = trials[trial];
  return best;
}

}  // namespace

SeedingSizes::SeedingSizes(const Task& task, int64_t rows)
    : pilot_rows(std::clamp<int64_t>((int64_t{1} << 22) / task.dims(), 256, 16384)),
      rough_centres(std::min(task.clusters, 256)) {
  const int64_t clusters = task.clusters;
  const int64_t generous = task.dims() <= 1024 ? std::min<int64_t>(16 * clusters, kMaxGreedyRows) : 0;
  sample_rows = std::min(rows, std::max({pilot_rows, generous, 8 * clusters}));
  uses_all_rows = sample_rows == rows;
  const bool fits = clusters <= kMostGreedyPicks && sample_rows + task.given <= kMaxGreedyRows;
  const int64_t affordable = fits ? kMostGreedyWork / (sample_rows * task.dims() * clusters) : 0;
  trials = affordable >= 2 ? static_cast<int32_t>(std::min<int64_t>(usual_trials(task.clusters), affordable)) : 0;
}

void pick_greedily(const Executor& exec, const Task& task, RowBlock rows, const GreedyDraw& draw, bool unit,
                   double* centres, int64_t capacity) {
  const TraceRange range("seed greedily");
  const int64_t given_values = int64_t{draw.given} * rows.dims;
  const auto arrays =
      take_workspace<GreedyArrays>(exec.memory, exec, task, rows, draw, rows.divisors != nullptr, capacity);
  if (arrays.widened != nullptr) {
    rows.divisors = nullptr;
    exec.ops.widen(rows, task.cosine(), arrays.widened + given_values, nullptr);
    if (draw.given > 0) {
      const std::vector<double> ones(rows.weights == nullptr ? rows.rows : 0, 1.0);
      exec.copy(arrays.widened, centres, given_values);
      exec.zero(arrays.weights, draw.given);
      exec.copy_now(arrays.weights + draw.given, ones.empty() ? rows.weights : ones.data(), rows.rows);
    }
    const double* own_weights = draw.given > 0 ? arrays.weights : rows.weights;
    rows = dense_block(arrays.widened, DType::f64, rows.dims, draw.given + rows.rows);
    rows.weights = own_weights;
    unit = unit && !task.cosine();
  }
  exec.ops.seed_greedily(rows, draw, arrays.picks, arrays.scratch);
  copy_picks(exec, rows, arrays.picks + draw.given, rows.problems * draw.picks - draw.given, arrays.stored, unit,
             centres + given_values);
}

Bytes greedy_workspace(const Executor& exec, const Task& task, const RowBlock& rows, const GreedyDraw& draw,
                       bool with_divisors) {
  return workspace_bytes<GreedyArrays>(exec, task, rows, draw, with_divisors, rows.rows);
}

void pick_in_rounds(const Executor& exec, const Task& task, const Layout& layout, RowBlock rows, RandomStream random,
                    double* centres, int64_t capacity) {
  const TraceRange range("seed in rounds");
  const auto arrays = take_workspace<RoundArrays>(exec.memory, task, layout, capacity);
  const int32_t most = arrays.most;
  const int64_t dims = task.dims();
  if (rows.divisors == nullptr) rows.divisors = arrays.divisors;

  Masses masses(exec.threads,
                rows.weights != nullptr ? exec.download(rows.weights, rows.rows) : std::vector(rows.rows, 1.0));
  bool first_centres = true;
  Scorer scorer(exec, task, layout, capacity, most);
  std::vector<double> gains;  // Empty unless trials are being scored.
  ResultDownloads downloads(exec, layout.return_rows, [&](const RowResults& piece) {
    if (gains.empty()) return masses.lower(piece, first_centres);
    masses.credit(piece, gains);
  });
  const auto score = [&](double* latest, int32_t count) {
    scorer.set_centres(latest, count);
    scorer.score(rows, 0, gains.empty(), downloads);
    downloads.finish();
    first_centres = false;
  };
  const auto fetch = [&](const std::vector<int32_t>& picks, bool unit, double* out) {
    const auto count = static_cast<int32_t>(picks.size());
    exec.copy_now(arrays.picks, picks.data(), count);
    copy_picks(exec, rows, arrays.picks, count, arrays.stored, unit, out);
    return count;
  };

  for (int32_t done = 0; done < task.given; done += most)
    score(centres + done * dims, std::min(most, task.given - done));
  for (int32_t chosen = task.given; chosen < task.clusters;) {
    const int32_t wanted = round_size(chosen, task.clusters, care_for(task));
    std::vector<int32_t> picks =
        masses.draw(wanted * (is_early(chosen, task.clusters) ? 1 : care_for(task).trials), random.fork(chosen));
    if (std::ssize(picks) > wanted) {
      gains.assign(picks.size(), 0.0);
      score(arrays.tried, fetch(picks, task.cosine(), arrays.tried));
      picks = best_trials(picks, gains, wanted);
      gains.clear();
    }
    const bool exhausted = picks.empty();
    if (exhausted) picks.assign(std::min(most, task.clusters - chosen), masses.heaviest_row());
    double* latest = centres + chosen * dims;
    const int32_t count = fetch(picks, task.spherical(), latest);
    chosen += count;
    if (chosen == task.clusters || exhausted) continue;
    // Under the dot metric, centroids have unit length but the rows that they are compared with here do not.
    const bool unscaled = task.options->metric == Metric::dot;
    if (unscaled) exec.ops.widen(dense_block(arrays.stored, rows.type, rows.dims, count), false, arrays.tried, nullptr);
    score(unscaled ? arrays.tried : latest, count);
  }
}

Bytes rounds_workspace(const Executor& exec, const Task& task, const Layout& layout, int64_t rows) {
  return workspace_bytes<RoundArrays>(task, layout, rows) +
         Bytes{Scorer(exec, task, layout, rows, most_round_trials(task)).device_bytes(), 0};
}

}  // namespace flashkmeans::engine
