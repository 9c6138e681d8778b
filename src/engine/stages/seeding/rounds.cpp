#include "engine/stages/seeding/rounds.hpp"

#include <algorithm>
#include <functional>

#include "base/trace.hpp"
#include "engine/stages/seeding/masses.hpp"
#include "engine/stages/seeding/scorer.hpp"

namespace flashkmeans::engine {
namespace {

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

/// Trials in one cluster split its gain, so the best ones are seldom neighbours. Of equals, the first.
std::vector<uint8_t> best_trials(const std::vector<double>& gains, int32_t count) {
  std::vector<double> ranked = gains;
  std::ranges::nth_element(ranked, ranked.begin() + count - 1, std::greater());
  const double least = ranked[count - 1];
  auto ties = std::count(ranked.begin(), ranked.begin() + count, least);
  std::vector<uint8_t> is_best(gains.size());
  for (size_t trial = 0; trial < gains.size(); ++trial)
    is_best[trial] = (gains[trial] == least ? ties-- > 0 : gains[trial] > least) ? 1 : 0;
  return is_best;
}

struct RoundArrays {
  RoundArrays(Carver& carver, const Task& task, int64_t rows, int64_t block_rows)
      : most(most_round_trials(task)),
        picks(carver.device<int32_t>(most)),
        stored(carver.device(most * task.rows.row_bytes())),
        tried(carver.device<double>(int64_t{most} * task.dims())),
        list{carver.pinned<int32_t>(rows), carver.pinned<float>(rows)},
        block_list{carver.device<int32_t>(block_rows), carver.device<float>(block_rows)},
        block_values(carver.device(block_rows * task.rows.row_bytes())),
        block_divisors(carver.device<double>(task.cosine() ? block_rows : 0)) {
    carver.allow({0, Masses::heap_bytes(rows) + 4 * bytes_for<double>(most)});
  }

  int32_t most;
  int32_t* picks;
  std::byte* stored;
  double* tried;
  RowList list;
  RowList block_list;
  std::byte* block_values;
  double* block_divisors;
};

class Rounds {
 public:
  Rounds(const Executor& exec, const Task& task, const Layout& layout, const RowBlock& rows, int64_t capacity)
      : exec_(exec),
        task_(task),
        rows_(rows),
        scorer_(exec, task, layout, capacity, most_round_trials(task)),
        arrays_(take_workspace<RoundArrays>(exec.memory, task, capacity, scorer_.most_block_rows())),
        masses_(exec.threads, rows.rows,
                rows.weights != nullptr ? exec.download(rows.weights, rows.rows) : std::vector<double>(), arrays_.list),
        downloads_(exec, layout.return_rows, [this](const RowResults& piece) {
          gains_.empty() ? masses_.lower(piece) : masses_.credit(piece, gains_);
        }) {}

  void pick(RandomStream random, double* centres) {
    const int64_t dims = task_.dims();
    const int32_t clusters = task_.clusters;
    const Care care = care_for(task_);
    for (int32_t done = 0; done < task_.given; done += arrays_.most) {
      masses_.list_all_rows();
      score(centres + done * dims, std::min(arrays_.most, task_.given - done));
    }
    for (int32_t chosen = task_.given; chosen < clusters;) {
      const int32_t wanted = round_size(chosen, clusters, care);
      std::vector<int32_t> picks =
          masses_.draw(wanted * (is_early(chosen, clusters) ? 1 : care.trials), random.fork(chosen));
      if (std::ssize(picks) > wanted) {
        picks = try_out(picks, wanted);
      } else {
        masses_.list_all_rows();
      }
      const bool exhausted = picks.empty();
      if (exhausted) picks.assign(std::min(arrays_.most, clusters - chosen), masses_.heaviest_row());
      double* latest = centres + chosen * dims;
      const int32_t count = fetch(picks, task_.spherical(), latest);
      chosen += count;
      if (chosen == clusters || exhausted) continue;
      // Under the dot metric, centroids have unit length but the rows that they are compared with here do not.
      const bool unscaled = task_.options->metric == Metric::dot;
      if (unscaled) widen_stored(count, false, arrays_.tried);
      score(unscaled ? arrays_.tried : latest, count);
    }
  }

 private:
  /// Returns the best trials, and leaves listed only the rows whose distance to those is still in doubt.
  std::vector<int32_t> try_out(const std::vector<int32_t>& trials, int32_t wanted) {
    masses_.list_rows_with_mass();
    gains_.assign(trials.size(), 0.0);
    score(arrays_.tried, fetch(trials, task_.cosine(), arrays_.tried));
    const std::vector<uint8_t> is_best = best_trials(gains_, wanted);
    gains_.clear();
    masses_.keep_trials(is_best);
    std::vector<int32_t> best;
    best.reserve(wanted);
    for (size_t trial = 0; trial < trials.size(); ++trial) {
      if (is_best[trial] != 0) best.push_back(trials[trial]);
    }
    return best;
  }

  /// Of the listed rows.
  void score(double* centres, int32_t count) {
    const RowList& list = masses_.list();
    if (list.count == 0) return;
    scorer_.set_centres(centres, count);
    scorer_.expect_rows(list.count);
    const int64_t even = ceil_div(list.count, ceil_div<int64_t>(list.count, scorer_.block_rows()));
    for (int64_t first = 0; first < list.count; first += even) {
      RowBlock block =
          listed_rows(static_cast<int32_t>(first), static_cast<int32_t>(std::min(even, list.count - first)));
      block.weights = nullptr;
      block.divisors = arrays_.block_divisors;
      scorer_.score(block, first, gains_.empty(), downloads_,
                    list.rows != nullptr ? arrays_.block_list.ceilings : nullptr);
    }
    downloads_.finish();
  }

  /// Also brings their ceilings to the device.
  [[nodiscard]] RowBlock listed_rows(int32_t first, int32_t count) const {
    const RowList& list = masses_.list();
    if (list.rows == nullptr) return slice_block(rows_, 0, first, count);
    exec_.copy(arrays_.block_list.rows, list.rows + first, count);
    exec_.copy(arrays_.block_list.ceilings, list.ceilings + first, count);
    exec_.ops.gather(rows_, arrays_.block_list.rows, count, arrays_.block_values);
    return dense_block(arrays_.block_values, rows_.type, rows_.dims, count);
  }

  int32_t fetch(const std::vector<int32_t>& picks, bool unit, double* out) const {
    const auto count = static_cast<int32_t>(picks.size());
    exec_.copy_now(arrays_.picks, picks.data(), count);
    exec_.ops.gather(rows_, arrays_.picks, count, arrays_.stored);
    widen_stored(count, unit, out);
    return count;
  }

  void widen_stored(int32_t count, bool unit, double* out) const {
    exec_.ops.widen(dense_block(arrays_.stored, rows_.type, rows_.dims, count), unit, out, nullptr);
  }

  const Executor& exec_;
  const Task& task_;
  RowBlock rows_;
  Scorer scorer_;
  Workspace<RoundArrays> arrays_;
  Masses masses_;
  std::vector<double> gains_;  // Empty unless trials are being scored.
  ResultDownloads downloads_;
};

}  // namespace

void pick_in_rounds(const Executor& exec, const Task& task, const Layout& layout, const RowBlock& rows,
                    RandomStream random, double* centres, int64_t capacity) {
  const TraceRange range("seed in rounds");
  Rounds(exec, task, layout, rows, capacity).pick(random, centres);
}

Bytes rounds_workspace(const Executor& exec, const Task& task, const Layout& layout, int64_t rows) {
  const Scorer scorer(exec, task, layout, rows, most_round_trials(task));
  return workspace_bytes<RoundArrays>(task, rows, scorer.most_block_rows()) + Bytes{scorer.device_bytes(), 0};
}

}  // namespace flashkmeans::engine
