#include "engine/stages/seeding/seeding.hpp"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "engine/rows/result_downloads.hpp"
#include "engine/rows/top_rows.hpp"
#include "engine/stages/seeding/importance.hpp"
#include "engine/stages/seeding/plus_plus.hpp"
#include "engine/stages/seeding/rounds.hpp"

namespace flashkmeans::engine {
namespace {

RandomStream random_for_run(const Task& task, int run) { return random_for(*task.options, Purpose::run).fork(run); }

int64_t random_picks(const Task& task) { return int64_t{task.problems} * (task.clusters - task.given); }

GreedyDraw final_draw(const Task& task, const SeedingSizes& sizes, int run) {
  return {task.clusters, task.given, sizes.trials, random_for_run(task, run)};
}

bool can_share_a_call(const Task& task, const SeedingSizes& sizes) {
  return sizes.uses_all_rows && sizes.trials > 0 && task.given == 0;
}

/// Floyd's algorithm: distinct numbers below `rows`, ascending.
std::vector<int64_t> distinct_rows(int64_t count, int64_t rows, RandomStream random) {
  std::unordered_set<int64_t> drawn(2 * count);
  for (int64_t top = rows - count; top < rows; ++top) {
    if (!drawn.insert(static_cast<int64_t>(random.bits(top) % (top + 1))).second) drawn.insert(top);
  }
  std::vector<int64_t> picks(drawn.begin(), drawn.end());
  std::sort(picks.begin(), picks.end());
  return picks;
}

Bytes problem_workspace(const Executor& exec, const Task& task, const Layout& layout, int64_t rows) {
  const SeedingSizes sizes(task, rows);
  const auto shape = [&](int64_t count) { return dense_block(nullptr, task.rows.type(), task.dims(), count); };
  const bool in_place =
      sizes.uses_all_rows &&
      (task.problems > 1 || (task.comm().alone() && layout.block_rows >= rows && layout.kept_rows == rows));
  Bytes picking = sizes.trials > 0
                      ? greedy_workspace(exec, task, shape(sizes.sample_rows), final_draw(task, sizes, 0), in_place)
                      : rounds_workspace(exec, task, layout, sizes.sample_rows);
  if (!in_place) picking += workspace_bytes<GatherArrays>(exec, task, sizes.sample_rows);
  if (sizes.uses_all_rows) return picking;
  picking.host += bytes_for<double>(sizes.sample_rows);
  return larger_of(picking, importance_workspace(exec, task, layout, rows));
}

}  // namespace

Seeder::Seeder(const Executor& exec, const Task& task, RowStore& store, std::optional<int> first_run)
    : exec_(exec), task_(task), store_(store) {
  const bool knows_rows = task.options->init == Init::random ? !task.weighted : task.problems == 1 && !seeds_in_place();
  if (first_run && knows_rows) early_.emplace(plan_gather(*first_run));
}

Bytes Seeder::workspace(const Executor& exec, const Task& task, const Layout& layout) {
  if (task.options->init == Init::random) {
    Bytes bytes = workspace_bytes<GatherArrays>(exec, task, random_picks(task));
    return bytes += TopRows::workspace(random_picks(task), task.weighted ? layout.return_rows : 0);
  }
  if (task.problems == 1) return problem_workspace(exec, task, layout, task.longest);
  Bytes bytes;
  int64_t previous_rows = 0;
  int32_t most_trials = 0;
  RowBlock shared = task.outline();
  shared.longest = 0;
  for (int32_t problem = 0; problem < task.problems; ++problem) {
    const int64_t rows = task.rows_of(problem);
    if (rows == std::exchange(previous_rows, rows)) continue;
    const SeedingSizes sizes(task, rows);
    if (can_share_a_call(task, sizes)) {
      most_trials = std::max(most_trials, sizes.trials);
      shared.longest = std::max(shared.longest, static_cast<int32_t>(rows));
    } else {
      bytes = larger_of(bytes, problem_workspace(exec, task, layout, rows));
    }
  }
  if (most_trials == 0) return bytes;
  shared.rows = static_cast<int32_t>(std::min<int64_t>(shared.rows, int64_t{shared.longest} * shared.problems));
  Bytes together = greedy_workspace(exec, task, shared, {task.clusters, 0, most_trials, {}}, true);
  together.device += bytes_for<int32_t>(task.problems + 1);
  return larger_of(bytes, together);
}

bool Seeder::seeds_in_place() const {
  return task_.comm().alone() && store_.is_one_kept_block() && SeedingSizes(task_, task_.longest).uses_all_rows;
}

void Seeder::visit(const StoredBlock& block) {
  if (early_) early_->visit(block);
}

Gather Seeder::plan_gather(int run) {
  if (task_.options->init == Init::random)
    return {
        exec_, task_, store_, task_.weighted ? draw_by_weight(run) : draw_uniformly(run), false, random_picks(task_)};
  const SeedingSizes sizes(task_, task_.longest);
  const int64_t count = sizes.uses_all_rows ? task_.longest : sizes.pilot_rows;
  const RandomStream random = random_for(*task_.options, Purpose::pilot);
  std::vector<int64_t> picks(count);
  for (int64_t i = 0; i < count; ++i) picks[i] = stratified_row(random, i, count, task_.longest);
  return {exec_, task_, store_, std::move(picks), true, count};
}

GatheredRows Seeder::gather(int run) {
  if (!early_) return plan_gather(run).run(store_);
  GatheredRows rows = early_->finish();
  early_.reset();
  return rows;
}

std::vector<int64_t> Seeder::draw_uniformly(int run) const {
  std::vector<int64_t> picks;
  std::vector<int64_t> own;
  for (int32_t problem = 0; problem < task_.problems; ++problem) {
    if (problem == 0 || task_.rows_of(problem) != task_.rows_of(problem - 1))
      own = distinct_rows(task_.clusters - task_.given, task_.rows_of(problem), random_for_run(task_, run));
    for (const int64_t row : own) picks.push_back(task_.begin(problem) + row);
  }
  return picks;
}

std::vector<int64_t> Seeder::draw_by_weight(int run) {
  const int64_t count = task_.clusters - task_.given;
  const RandomStream random = random_for_run(task_, run);
  std::vector<TopRows> drawn(task_.problems, TopRows(count));
  ResultDownloads downloads(exec_, store_.layout().return_rows, [&](const RowResults& piece) {
    task_.split_by_problem(piece.first, piece.first + piece.count, [&](int32_t problem, int64_t first, int64_t end) {
      drawn[problem].offer(exec_.threads, end - first, [&](int64_t i) {
        const int64_t row = task_.first_row + first + i;
        return RankedRow{priority(piece.weights[first - piece.first + i], random, row - task_.begin(problem)), row};
      });
    });
  });
  store_.sweep([&](const StoredBlock& block) {
    downloads.send({block.first, block.rows.rows, nullptr, nullptr, block.rows.weights});
  });
  downloads.finish();
  std::vector<int64_t> picks;
  for (TopRows& top : drawn) {
    const size_t end = picks.size() + count;
    for (const RankedRow& row : top.finish(exec_.threads, task_.comm())) picks.push_back(row.row);
    picks.resize(end, int64_t{picks.back()});  // There may be fewer rows with weight than clusters.
  }
  return picks;
}

void Seeder::seed(int run, double* centroids) {
  if (task_.options->init == Init::random) {
    seed_randomly(run, centroids);
  } else if (task_.problems == 1) {
    seed_one(run, centroids);
  } else {
    seed_batch(run, centroids);
  }
}

void Seeder::seed_randomly(int run, double* centroids) {
  const GatheredRows picked = gather(run);
  const int32_t parts = task_.given > 0 ? task_.problems : 1;
  const int32_t count = picked.rows.rows / parts;
  for (int32_t part = 0; part < parts; ++part) {
    exec_.ops.widen(slice_block(picked.rows, 0, part * count, count), task_.spherical(),
                    centroids + (int64_t{part} * task_.clusters + task_.given) * task_.dims(), nullptr);
  }
}

void Seeder::seed_one(int run, double* centroids) {
  const SeedingSizes sizes(task_, task_.longest);
  if (!sample_ && !seeds_in_place())
    sample_ = sizes.uses_all_rows ? gather(run) : importance_sample(exec_, task_, store_, gather(run));
  const RowBlock rows = sample_ ? sample_->rows : store_.blocks()[0].rows;
  exec_.heartbeat();
  if (sizes.trials > 0) {
    pick_greedily(exec_, task_, rows, final_draw(task_, sizes, run), task_.spherical(), centroids, sizes.sample_rows);
  } else {
    pick_in_rounds(exec_, task_, store_.layout(), rows, random_for_run(task_, run), centroids, sizes.sample_rows);
  }
}

void Seeder::seed_batch(int run, double* centroids) {
  // Short enough between looks at the progress callback.
  const int64_t most_work = static_cast<int64_t>(std::min(exec_.device.work_per_call() / 4, 0x1p39));
  const RowBlock& batch = store_.blocks()[0].rows;
  Task single = task_;
  single.problems = 1;
  single.starts.clear();
  for (int32_t first = 0, end = 1; first < task_.problems; first = end++) {
    const SeedingSizes sizes(task_, task_.rows_of(first));
    const auto rows_up_to = [&](int32_t problem) {
      return static_cast<int32_t>(task_.begin(problem) - task_.begin(first));
    };
    const auto can_join = [&](int32_t problem) {
      const SeedingSizes other(task_, task_.rows_of(problem));
      return can_share_a_call(task_, sizes) && can_share_a_call(task_, other) && other.trials == sizes.trials &&
             rows_up_to(problem + 1) <= most_work / (int64_t{task_.clusters} * task_.dims() * sizes.trials);
    };
    while (end < task_.problems && can_join(end)) ++end;
    RowBlock rows = slice_block(batch, first, static_cast<int32_t>(task_.begin(first)), rows_up_to(end));
    double* own = centroids + int64_t{first} * task_.clusters * task_.dims();
    if (end == first + 1) {
      single.longest = rows.rows;
      RowStore store(exec_, rows, store_.layout());
      Seeder(exec_, single, store, std::nullopt).seed_one(run, own);
      continue;
    }
    std::vector<int32_t> starts{0};
    rows.longest = 0;
    for (int32_t problem = first; problem < end; ++problem) {
      starts.push_back(rows_up_to(problem + 1));
      rows.longest = std::max(rows.longest, static_cast<int32_t>(task_.rows_of(problem)));
    }
    const auto device_starts = task_.starts.empty() ? Buffer<int32_t>() : exec_.upload(starts);
    rows.problems = end - first;
    rows.problem_skew = batch.problem_skew;
    rows.starts = device_starts.get();
    pick_greedily(exec_, task_, rows, final_draw(task_, sizes, run), task_.spherical(), own, rows.rows);
    exec_.heartbeat();
  }
}

}  // namespace flashkmeans::engine
