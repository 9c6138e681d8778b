#include "engine/stages/lloyd/refill.hpp"

#include <algorithm>

#include "base/distance.hpp"
#include "base/trace.hpp"
#include "engine/rows/gather.hpp"
#include "engine/rows/result_downloads.hpp"
#include "engine/rows/top_rows.hpp"

namespace flashkmeans::engine {
namespace {

// Bounds the rows that are on the host at once, and the changes to the sums that are on their way.
constexpr int64_t kPatchWords = int64_t{1} << 16;

int64_t patch_words(const Task& task, const SumLayout& layout) {
  return std::clamp(task.problems * layout.problem_words(), layout.cluster_words(),
                    std::max(kPatchWords, layout.cluster_words()));
}

/// Few problems have many empty clusters at once, so the rows are fetched for this many clusters at a time.
int64_t rows_at_once(const Task& task) {
  return task.problems == 1 ? task.clusters : std::max<int64_t>(task.clusters, task.problems);
}

uint64_t hash_of(const int32_t* labels, int64_t first_row, int64_t count) {
  uint64_t hash = 0;
  for (int64_t i = 0; i < count; ++i) hash += RandomStream{mix_bits(labels[i] + 1)}.bits(first_row + i);
  return hash;
}

struct RefillArrays {
  RefillArrays(Carver& carver, const Executor& exec, const Task& task, const SumLayout& layout, const Layout& rows)
      : masses(carver.device<int64_t>(task.all_clusters() * (layout.weights.limbs + 1))),
        patch(carver.device<int64_t>(patch_words(task, layout))) {
    carver.allow({0, 2 * carver.carved().device + rows_at_once(task) * (task.rows.row_bytes() + 128)});
    distances = carver.device<double>(rows.block_rows);
    carver.allow(workspace_bytes<GatherArrays>(exec, task, rows_at_once(task)));
    carver.allow(TopRows::workspace(task.all_clusters(), rows.return_rows));
  }

  int64_t* masses;
  int64_t* patch;
  double* distances;
};

/// A row that enters or leaves the cluster whose sums start at `word`.
struct Move {
  int64_t word;
  int64_t pick;
  int sign;
};

class Refiller {
 public:
  Refiller(const Executor& exec, const Task& task, RowStore& store, const SumLayout& layout, int64_t* sums,
           const BlockVisitor& labeller)
      : exec_(exec),
        task_(task),
        store_(store),
        layout_(layout),
        sums_(sums),
        labeller_(labeller),
        arrays_(take_workspace<RefillArrays>(exec.memory, exec, task, layout, store.layout())) {}

  void run(const DeviceModel& model, std::vector<Refill>& refills, bool hash_labels) {
    const auto empties = find_empties(refills);
    std::vector<TopRows> farthest(task_.problems);
    for (size_t i = 0; i < refills.size(); ++i) farthest[refills[i].problem] = TopRows(std::ssize(empties[i]));
    const auto hashes = rank_rows(model, refills, farthest, hash_labels);
    for (size_t i = 0; i < refills.size(); ++i) {
      const int32_t problem = refills[i].problem;
      const std::vector<RankedRow> rows = farthest[problem].finish(exec_.threads, task_.comm());
      refills[i].rows_taken = std::ssize(rows);
      refills[i].label_hash = task_.comm().sum(static_cast<int64_t>(hashes[problem]));
      if (std::ssize(taken_) + std::ssize(rows) > rows_at_once(task_)) move_rows();
      plan_moves(problem, rows, empties[i]);
    }
    move_rows();
  }

 private:
  std::vector<std::vector<int32_t>> find_empties(const std::vector<Refill>& refills) {
    const int32_t first = refills.front().problem;
    const int32_t problems = refills.back().problem + 1 - first;
    const SumLayout tail{{}, layout_.weights, 0, layout_.clusters};
    const auto words = static_cast<int32_t>(tail.cluster_words());
    copy_cluster_words(exec_.ops, layout_, sums_ + first * layout_.problem_words(), problems, layout_.weight_word(),
                       words, arrays_.masses);
    const auto masses = exec_.download(arrays_.masses, int64_t{problems} * task_.clusters * words);
    std::vector<std::vector<int32_t>> empties(refills.size());
    for (size_t i = 0; i < refills.size(); ++i) {
      const int64_t* own = masses.data() + int64_t{refills[i].problem - first} * task_.clusters * words;
      for (auto cluster = static_cast<int32_t>(task_.options->frozen); cluster < task_.clusters; ++cluster) {
        if (tail.mass(own + cluster * words) == 0) empties[i].push_back(cluster);
      }
    }
    return empties;
  }

  std::vector<uint64_t> rank_rows(const DeviceModel& model, const std::vector<Refill>& refills,
                                  std::vector<TopRows>& farthest, bool hash_labels) {
    std::vector<uint64_t> hashes(task_.problems);
    ResultDownloads downloads(exec_, store_.layout().return_rows, [&](const RowResults& piece) {
      task_.split_by_problem(piece.first, piece.first + piece.count, [&](int32_t problem, int64_t first, int64_t end) {
        const int64_t offset = first - piece.first;
        if (hash_labels) hashes[problem] += hash_of(piece.labels + offset, task_.first_row + first, end - first);
        farthest[problem].offer(exec_.threads, end - first, [&](int64_t i) {
          const double weight = piece.weight(offset + i);
          const double distance = piece.distances[offset + i];
          return RankedRow{weight > 0 ? distance : 0, task_.first_row + first + i, weight, distance,
                           piece.labels[offset + i]};
        });
      });
    });
    store_.sweep([&](const StoredBlock& block) {
      model.prepare(block);
      if (!block.tracked)
        labeller_ ? labeller_(block) : exec_.ops.assign(model.whole(), block, Visit::first, layout_, nullptr);
      exec_.ops.measure(model.whole(), block, arrays_.distances, nullptr, nullptr);
      const int64_t first = task_.begin(refills.front().problem);
      const int64_t end = task_.problems > 1 ? task_.begin(refills.back().problem + 1) : block.rows.rows;
      downloads.send({block.first + first, end - first, block.labels + first, arrays_.distances + first,
                      task_.weighted ? block.rows.weights + first : nullptr});
    });
    downloads.finish();
    return hashes;
  }

  void plan_moves(int32_t problem, const std::vector<RankedRow>& rows, const std::vector<int32_t>& empties) {
    std::vector<int64_t> by_rank(rows.size());
    for (size_t i = 0; i < rows.size(); ++i) by_rank[i] = std::ssize(taken_) + static_cast<int64_t>(i);
    taken_.insert(taken_.end(), rows.begin(), rows.end());
    std::sort(by_rank.begin(), by_rank.end(), [&](int64_t a, int64_t b) { return outranks(taken_[a], taken_[b]); });
    const auto word = [&](int64_t cluster) {
      return problem * layout_.problem_words() + cluster * layout_.cluster_words();
    };
    for (size_t rank = 0; rank < by_rank.size(); ++rank) {
      moves_.push_back({word(empties[rank]), by_rank[rank], 1});
      moves_.push_back({word(taken_[by_rank[rank]].label), by_rank[rank], -1});
    }
  }

  void add_row(const std::byte* stored, double weight, int sign, int64_t* cluster) {
    const int32_t dims = task_.dims();
    row_.resize(dims);
    convert_to_double(stored, task_.rows.type(), dims, row_.data());
    const auto squares = [&](double factor) { return sum_of_squares(dims, [&](int j) { return row_[j] * factor; }); };
    const double divisor = task_.cosine() ? unit_divisor(squares) : 1.0;
    for (int32_t j = 0; j < dims; ++j)
      add_exact(layout_.values, sign * (weight * (row_[j] / divisor)), cluster + j, dims);
    add_exact(layout_.weights, sign * weight, cluster + layout_.weight_word(), 1);
    cluster[layout_.count_word()] += sign;
  }

  void move_rows() {
    if (taken_.empty()) return;
    std::vector<int64_t> picks;
    picks.reserve(taken_.size());
    for (const RankedRow& row : taken_) picks.push_back(row.row);
    const int64_t row_bytes = task_.rows.row_bytes();
    const auto rows = exec_.download(
        Gather(exec_, task_, store_, std::move(picks), false, rows_at_once(task_)).run(store_).arrays.values,
        std::ssize(taken_) * row_bytes);

    std::sort(moves_.begin(), moves_.end(), [](const Move& a, const Move& b) { return a.word < b.word; });
    const int64_t words = layout_.cluster_words();
    const int64_t capacity = patch_words(task_, layout_);
    std::vector<int64_t> patch;
    std::vector<int64_t> places;
    for (auto move = moves_.begin(); move != moves_.end();) {
      places.push_back(move->word);
      patch.resize(patch.size() + words);
      for (; move != moves_.end() && move->word == places.back(); ++move)
        add_row(&rows[move->pick * row_bytes], taken_[move->pick].weight, move->sign, &patch[patch.size() - words]);
      if (move != moves_.end() && std::ssize(patch) + words <= capacity) continue;
      exec_.copy_now(arrays_.patch, patch.data(), std::ssize(patch));
      for (int64_t i = 0; i < std::ssize(places); ++i)
        exec_.ops.add(sums_ + places[i], arrays_.patch + i * words, words);
      patch.clear();
      places.clear();
    }
    taken_.clear();
    moves_.clear();
  }

  const Executor& exec_;
  const Task& task_;
  RowStore& store_;
  const SumLayout& layout_;
  int64_t* sums_;
  const BlockVisitor& labeller_;
  Workspace<RefillArrays> arrays_;
  std::vector<RankedRow> taken_;
  std::vector<Move> moves_;
  std::vector<double> row_;
};

}  // namespace

void refill(const Executor& exec, const Task& task, RowStore& store, const DeviceModel& model, const SumLayout& layout,
            int64_t* sums, std::vector<Refill>& refills, bool hash_labels, const BlockVisitor& labeller) {
  const TraceRange range("refill");
  Refiller(exec, task, store, layout, sums, labeller).run(model, refills, hash_labels);
}

Bytes refill_workspace(const Executor& exec, const Task& task, const SumLayout& layout, const Layout& rows) {
  return workspace_bytes<RefillArrays>(exec, task, layout, rows);
}

uint64_t hash_assignment(const Executor& exec, const Task& task, RowStore& store, const DeviceModel& model,
                         double* centroids) {
  uint64_t hash = 0;
  ResultDownloads downloads(exec, store.layout().return_rows, [&](const RowResults& piece) {
    hash += hash_of(piece.labels, task.first_row + piece.first, piece.count);
  });
  exec.ops.prepare_centroids(model.whole(centroids), Visit::first);
  store.sweep([&](const StoredBlock& block) {
    model.prepare(block);
    exec.ops.assign(model.whole(centroids), block, Visit::first, {}, nullptr);
    downloads.send({block.first, block.rows.rows, block.labels});
  });
  downloads.finish();
  return task.comm().sum(static_cast<int64_t>(hash));
}

}  // namespace flashkmeans::engine
