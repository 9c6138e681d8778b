#include "cpu/ops.hpp"

#include <array>
#include <numeric>
#include <optional>

#include "cpu/balance_steps.hpp"
#include "cpu/filter.hpp"
#include "cpu/minibatch_ops.hpp"
#include "cpu/nearest.hpp"
#include "cpu/parallel.hpp"
#include "cpu/seeding.hpp"
#include "cpu/sum_writer.hpp"
#include "cpu/workspace.hpp"

namespace flashkmeans::cpu {
namespace {

using engine::Block;
using engine::Model;
using engine::Visit;

bool is_running(const Model& model, int64_t problem) {
  return model.status == nullptr || model.status[problem].state == RunState::running;
}

void merge(WideSum& total, const WideSum& part) {
  for (int limb = 0; limb < WideSum::kLimbs; ++limb) add_atomically(total.limbs[limb], part.limbs[limb]);
}

void merge(MagnitudeRange& total, const MagnitudeRange& part) {
  raise_atomically(total.largest, part.largest);
  raise_atomically(total.smallest_negated, part.smallest_negated);
}

void report_row(uint64_t& complement, const RowBlock& rows, int32_t row) {
  raise_atomically(complement, ~static_cast<uint64_t>(rows.first_row + row));
}

class CpuOps final : public engine::Ops {
 public:
  CpuOps(ThreadPool& pool, const Kernels& kernels)
      : pool_(pool), kernels_(kernels), minibatch_(make_minibatch_ops(pool, kernels)) {}

  [[nodiscard]] engine::Footprint footprint(const engine::Shape& shape) const override {
    constexpr int64_t kProductsPerThread = int64_t{1} << 32;  // About 0.15 s with AVX2.
    constexpr int64_t kMostRows = 1 << 22;
    const int64_t products_per_row = (int64_t{shape.clusters} + 128) * (shape.dims + 8);
    const int64_t rows_per_thread = round_up<int64_t>(kProductsPerThread / products_per_row + 1, kernels_.tile_rows);
    const int64_t best_rows = std::min(kMostRows / std::max(1, shape.nearest), rows_per_thread * pool_.size());
    const Workspace space(kernels_, shape, pool_.size(), nullptr);
    return {.workspace = space.bytes(),
            .best_block_rows =
                std::max(static_cast<int32_t>(best_rows), Search::may_pay(shape) ? Search::kFewestBlockRows : 1),
            .host_heap = space.search().heap_bytes()};
  }

  void begin(const Model& model, const RowBlock& rows) override {
    const Workspace space = workspace(model);
    const Metric metric = model.shape.metric;
    for_each_item(pool_, space.slots(), rows.problems, int64_t{256} * rows.dims, [&](int64_t item, int64_t slot) {
      const auto problem = static_cast<int32_t>(item);
      choose_frame(kernels_, rows, problem, metric != Metric::l2, space.filter(model.centroids, problem),
                   space.scratch(slot).row);
      double* origin = model.origins + item * rows.dims;
      std::fill_n(origin, rows.dims, 0.0);
      if (rows.begin(problem) == rows.end(problem)) return;
      kernels_.widen(row_address(rows, problem, rows.begin(problem)), rows.type, rows.dims, 1, origin);
      if (metric == Metric::cosine) kernels_.scale_to_unit(origin, rows.dims);
    });
  }

  void prepare_rows(const Model& model, const Block& block, SurveyCounters* counters, Scatter* scatter) override {
    const RowBlock& rows = block.rows;
    if (rows.divisors == nullptr && counters == nullptr) return;
    const Workspace space = workspace(model);
    for_each_piece(pool_, space.slots(), rows, [&](int32_t problem, int32_t first, int32_t end, int64_t slot) {
      double* values = space.scratch(slot).row;
      const double* origin = model.origins + int64_t{problem} * rows.dims;
      SurveyCounters seen = {};
      Scatter spread = {};
      for (int32_t row = first; row < end; ++row) {
        kernels_.widen(row_address(rows, problem, row), rows.type, rows.dims, 1, values);
        if (rows.divisors != nullptr) rows.divisors[row] = kernels_.unit_divisor(values, rows.dims);
        if (counters == nullptr) continue;
        const double weight = weight_of(rows, row);
        if (!kernels_.all_valid(values, rows.dims)) report_row(counters->bad_row, rows, row);
        if (!is_valid_weight(weight)) report_row(counters->bad_weight, rows, row);
        if (scatter == nullptr) continue;
        if (rows.divisors != nullptr) kernels_.load_row(rows, problem, row, values);

        kernels_.cover(values, rows.dims, seen.values);
        const double distance = kernels_.squared_distance(values, origin, rows.dims);
        seen.old_fingerprint += old_row_fingerprint(rows.first_row + row, distance, weight);
        spread.plain.add(distance);
        if (rows.weights != nullptr) spread.weighted.add(weight * distance);
      }
      if (counters == nullptr) return;
      if (rows.weights != nullptr) kernels_.cover(rows.weights + first, end - first, seen.weights);
      merge(counters->weights, seen.weights);
      if (scatter == nullptr) return;
      merge(counters->values, seen.values);
      add_atomically(counters->old_fingerprint, seen.old_fingerprint);
      merge(scatter[problem].plain, spread.plain);
      merge(scatter[problem].weighted, spread.weighted);
    });
  }

  void fingerprint(const RowBlock& rows, uint64_t* sum) override {
    for_each_piece(pool_, pool_.size(), rows, [&](int32_t problem, int32_t first, int32_t end, int64_t /*slot*/) {
      constexpr int kColumns = 256;
      std::array<double, kColumns> values;
      uint64_t own = 0;
      for (int32_t row = first; row < end; ++row) {
        const auto* stored = static_cast<const char*>(row_address(rows, problem, row));
        for (int column = 0; column < rows.dims; column += kColumns) {
          const int count = std::min(kColumns, rows.dims - column);
          kernels_.widen(stored + int64_t{column} * size_of(rows.type), rows.type, count, 1, values.data());
          for (int j = 0; j < count; ++j)
            own += value_fingerprint(rows.first_row + row, column + j, rows.dims, values[j]);
        }
        own += value_fingerprint(rows.first_row + row, rows.dims, rows.dims, weight_of(rows, row));
      }
      add_atomically(*sum, own);
    });
  }

  void prepare_centroids(const Model& model, Visit visit) override {
    const Workspace space = workspace(model);
    space.search().note_centroids(visit);
    const int dims = model.shape.dims;
    const int64_t panels = panel_count(kernels_, model.shape.clusters);
    for_each_item(pool_, pool_.size(), model.shape.problems * panels, 2 * panel_values(kernels_, dims),
                  [&](int64_t item, int64_t /*slot*/) {
                    if (!is_running(model, item / panels)) return;
                    pack_panel(kernels_, space.filter(model.centroids, item / panels), dims, item % panels);
                  });
  }

  void assign(const Model& model, const Block& block, Visit visit, const SumLayout& layout, int64_t* sums) override {
    constexpr int64_t kProductsWorthAThread = 1 << 20;
    const Workspace space = workspace(model);
    const RowBlock& rows = block.rows;
    const int64_t products = (int64_t{model.shape.clusters} + 32) * (rows.dims + 8) * rows.rows;
    const int64_t slots = std::clamp<int64_t>(products / kProductsWorthAThread, 1, space.slots());
    const int64_t even_share = round_up<int64_t>(rows.rows / (4 * slots) + 1, kernels_.tile_rows);
    SpanQueue queue(rows.rows, std::min<int64_t>(space.label_rows(), even_share));
    const bool searches =
        is_running(model, 0) && space.search().prepare(pool_, space.job(model, rows, 0, 0, 0, 0, nullptr));

    pool_.run(std::min(slots, queue.spans()), [&](int64_t slot, int /*worker*/) {
      const Scratch scratch = space.scratch(slot);
      std::optional<SumWriter> writer;
      if (sums != nullptr) writer.emplace(kernels_, layout, sums, locks_, scratch.sum_cache);
      queue.drain_rows(rows, [&](int32_t problem, int32_t first, int32_t end) {
        if (!is_running(model, problem)) return;
        std::array<int32_t, kMaxLabelRows> labels;
        const LabelJob job = space.job(model, rows, problem, first, end, slot, labels.data());
        searches ? space.search().label(job, slot, visit == Visit::again ? block.labels + first : nullptr)
                 : kernels_.label(job);
        if (writer) writer->select(problem);
        for (int32_t row = first; writer && row < end; ++row) {
          const int32_t label = labels[row - first];
          if (visit == Visit::again && block.labels[row] == label) continue;
          kernels_.load_row(rows, problem, row, scratch.row);
          if (visit == Visit::first) {
            writer->add(scratch.row, weight_of(rows, row), label);
          } else {
            writer->move(scratch.row, weight_of(rows, row), block.labels[row], label);
          }
        }
        std::copy_n(labels.begin(), end - first, block.labels + first);
      });
    });
  }

  void sum_by_label(const Model& model, const Block& block, const SumLayout& layout, int64_t* sums) override {
    const Workspace space = workspace(model);
    SpanQueue queue = SpanQueue::by_cost(block.rows.rows, block.rows.dims);
    pool_.run(std::min<int64_t>(space.slots(), queue.spans()), [&](int64_t slot, int /*worker*/) {
      const Scratch scratch = space.scratch(slot);
      SumWriter writer(kernels_, layout, sums, locks_, scratch.sum_cache);
      queue.drain_rows(block.rows, [&](int32_t problem, int32_t first, int32_t end) {
        writer.select(problem);
        for (int32_t row = first; row < end; ++row) {
          kernels_.load_row(block.rows, problem, row, scratch.row);
          writer.add(scratch.row, weight_of(block.rows, row), block.labels[row]);
        }
      });
    });
  }

  void list_nearest(const Model& model, const Block& block, int32_t* centroids, double* distances) override {
    const Workspace space = workspace(model);
    const int32_t count = model.shape.nearest;
    const int64_t even_share = round_up(block.rows.rows / (4 * space.slots()) + 1, kernels_.tile_rows);
    SpanQueue queue(block.rows.rows, std::min<int64_t>(space.label_rows(), even_share));
    pool_.run(std::min<int64_t>(space.slots(), queue.spans()), [&](int64_t slot, int /*worker*/) {
      queue.drain_rows(block.rows, [&](int32_t /*problem*/, int32_t first, int32_t end) {
        cpu::list_nearest(kernels_, space.job(model, block.rows, 0, first, end, slot, block.labels + first), count,
                          centroids + int64_t{first} * count, distances + int64_t{first} * count);
      });
    });
  }

  void finalize(const Model& model, const engine::UpdateRule& rule, const int64_t* sums) override {
    const Workspace space = workspace(model);
    const SumLayout& layout = rule.layout;
    const int32_t clusters = layout.clusters;
    const auto cluster_sums = [&](int64_t problem, int64_t cluster) {
      return sums + problem * layout.problem_words() + cluster * layout.cluster_words();
    };
    const auto for_each_running = [&](const auto& body) {
      for_each_item(pool_, pool_.size(), model.shape.problems, clusters + 128, [&](int64_t problem, int64_t /*slot*/) {
        if (is_running(model, problem)) body(problem, model.status[problem]);
      });
    };

    for_each_running([&](int64_t problem, RunStatus& status) {
      for (int32_t cluster = rule.frozen; rule.halt_on_empty && cluster < clusters; ++cluster) {
        if (layout.mass(cluster_sums(problem, cluster)) == 0) status.state = RunState::needs_refill;
      }
    });
    for_each_item(pool_, space.slots(), int64_t{model.shape.problems} * clusters, int64_t{32} * layout.dims,
                  [&](int64_t item, int64_t slot) {
                    const int64_t problem = item / clusters;
                    if (!is_running(model, problem)) return;
                    const IterationRecord terms =
                        move_centroid(model, rule, item, cluster_sums(problem, item % clusters), space.scratch(slot));
                    space.shifts[item] = terms.shift;
                    space.explained[item] = terms.explained;
                  });
    for_each_running([&](int64_t problem, RunStatus& status) {
      const auto total = [&](const double* terms) {
        return sum_over_clusters(clusters, [&](int cluster) { return terms[problem * clusters + cluster]; });
      };
      const int64_t changes = cluster_sums(problem, 0)[layout.changes_word()];
      close_iteration(status, rule.history + problem * kHistoryDepth,
                      {total(space.shifts), total(space.explained), changes}, rule.max_iter, rule.most_explained);
    });
  }

  void measure(const Model& model, const Block& block, double* distances, WideSum* inertia, int64_t* counts) override {
    const RowBlock& rows = block.rows;
    const int64_t clusters = model.shape.clusters;
    for (int32_t problem = 0; counts != nullptr && problem < rows.problems; ++problem) {
      const int32_t end = rows.end(problem);
      for (int32_t row = rows.begin(problem); row < end; ++row) ++counts[problem * clusters + block.labels[row]];
    }
    if (distances == nullptr && inertia == nullptr) return;
    const Workspace space = workspace(model);
    for_each_piece(pool_, space.slots(), rows, [&](int32_t problem, int32_t first, int32_t end, int64_t slot) {
      double* values = space.scratch(slot).row;
      WideSum sum = {};
      for (int32_t row = first; row < end; ++row) {
        kernels_.load_row(rows, problem, row, values);
        const double* centroid = model.centroids + (problem * clusters + block.labels[row]) * rows.dims;
        const double distance = kernels_.squared_distance(values, centroid, rows.dims);
        if (distances != nullptr) distances[row] = distance;
        sum.add(weight_of(rows, row) * distance);
      }
      if (inertia != nullptr) merge(inertia[problem], sum);
    });
  }

  void sum_columns(const RowBlock& rows, const SumLayout& layout, int64_t* sums) override {
    // There is no workspace here, so a few columns at a time are summed on the stack.
    constexpr int kWords = 2048;
    const int columns = kWords / std::max(8, layout.values.limbs);
    for_each_piece(pool_, pool_.size(), rows, [&](int32_t problem, int32_t first, int32_t end, int64_t /*slot*/) {
      int64_t* cluster = sums + problem * layout.problem_words();
      std::array<double, kWords / 8> values;
      std::array<int64_t, kWords> words;
      for (int column = 0; column < rows.dims; column += columns) {
        const int count = std::min(columns, rows.dims - column);
        const int64_t offset = int64_t{column} * size_of(rows.type);
        std::fill_n(words.begin(), count * layout.values.limbs, 0);
        for (int32_t row = first; row < end; ++row) {
          kernels_.widen(static_cast<const char*>(row_address(rows, problem, row)) + offset, rows.type, count,
                         divisor_of(rows, row), values.data());
          kernels_.add_exact(layout.values, values.data(), count, weight_of(rows, row), false, words.data(), count);
        }
        const std::scoped_lock lock(locks_.of(problem));
        for (int64_t limb = 0; limb < layout.values.limbs; ++limb) {
          add(cluster + limb * rows.dims + column, words.data() + limb * count, count);
        }
      }
      std::fill_n(words.begin(), layout.weights.limbs, 0);
      for (int32_t row = first; row < end; ++row) add_exact(layout.weights, weight_of(rows, row), words.data(), 1);
      const std::scoped_lock lock(locks_.of(problem));
      add(cluster + layout.weight_word(), words.data(), layout.weights.limbs);
      cluster[layout.count_word()] += end - first;
    });
  }

  void add(int64_t* to, const int64_t* from, int64_t count) override {
    for (int64_t i = 0; i < count; ++i) {
      to[i] = static_cast<int64_t>(static_cast<uint64_t>(to[i]) + static_cast<uint64_t>(from[i]));
    }
  }

  void gather(const RowBlock& rows, const int32_t* picks, int32_t count, void* out) override {
    const int64_t bytes = int64_t{rows.dims} * size_of(rows.type);
    for_each_item(pool_, pool_.size(), count, rows.dims, [&](int64_t i, int64_t /*slot*/) {
      const int32_t row = picks != nullptr ? picks[i] : static_cast<int32_t>(i);
      memcpy(static_cast<char*>(out) + i * bytes, row_address(rows, rows.problem_of(row), row), bytes);
    });
  }

  void widen(const RowBlock& rows, bool unit, double* out, SurveyCounters* counters) override {
    for_each_piece(pool_, pool_.size(), rows, [&](int32_t problem, int32_t first, int32_t end, int64_t /*slot*/) {
      for (int32_t row = first; row < end; ++row) {
        double* values = out + int64_t{row} * rows.dims;
        kernels_.load_row(rows, problem, row, values);
        if (counters != nullptr && !kernels_.all_valid(values, rows.dims)) {
          report_row(counters->bad_centroid, rows, row);
        }
        if (unit) kernels_.scale_to_unit(values, rows.dims);
      }
    });
  }

  [[nodiscard]] size_t group_scratch(const RowBlock& /*rows*/, int32_t /*clusters*/) const override { return 0; }

  void group(const RowBlock& rows, int32_t clusters, const int32_t* labels, int64_t* order, int64_t* offsets,
             void* /*scratch*/) override {
    for_each_item(pool_, pool_.size(), rows.problems, rows.longest + clusters, [&](int64_t problem, int64_t /*slot*/) {
      const int32_t first = rows.begin(static_cast<int32_t>(problem));
      const int32_t count = rows.end(static_cast<int32_t>(problem)) - first;
      // Each cluster's offset starts at its end, and moves down as its rows are placed.
      int64_t* cursors = offsets + problem * (clusters + 1);
      std::fill_n(cursors, clusters + 1, 0);
      for (int32_t row = 0; row < count; ++row) ++cursors[labels[first + row]];
      std::partial_sum(cursors, cursors + clusters + 1, cursors);
      for (int32_t row = count - 1; row >= 0; --row) order[first + --cursors[labels[first + row]]] = row;
    });
  }

  [[nodiscard]] size_t greedy_scratch(const RowBlock& rows, const GreedyDraw& draw) const override {
    return cpu::greedy_scratch(kernels_, pool_.size(), rows, draw);
  }

  void seed_greedily(const RowBlock& rows, const GreedyDraw& draw, int32_t* picks, void* scratch) override {
    cpu::seed_greedily(kernels_, pool_, rows, draw, picks, scratch);
  }

  void for_each(int64_t items, const balance::Step& step) override { run_balance_step(pool_, items, step); }

  engine::MiniBatchOps& minibatch() override { return *minibatch_; }

 private:
  [[nodiscard]] Workspace workspace(const Model& model) const {
    return {kernels_, model.shape, pool_.size(), model.workspace};
  }

  /// `index` counts the clusters of all problems. Returns this cluster's terms of the record.
  IterationRecord move_centroid(const Model& model, const engine::UpdateRule& rule, int64_t index, const int64_t* sums,
                                const Scratch& scratch) const {
    const SumLayout& layout = rule.layout;
    const int dims = layout.dims;
    const double mass = layout.mass(sums);
    IterationRecord terms = {};
    if (mass == 0) return terms;
    double* mean = scratch.row;
    for (int j = 0; j < dims; ++j) mean[j] = round_exact(layout.values, sums + j, dims) / mass;

    double* centroid = model.centroids + index * dims;
    if (index % layout.clusters >= rule.frozen) {
      double* moved = scratch.other_row;
      std::copy_n(mean, dims, moved);
      if (model.shape.metric != Metric::l2) kernels_.scale_to_unit(moved, dims);
      terms.shift = kernels_.squared_distance(centroid, moved, dims);
      std::copy_n(moved, dims, centroid);
    }
    const double* origin = model.origins + index / layout.clusters * dims;
    terms.explained =
        mass * (kernels_.squared_distance(mean, origin, dims) - kernels_.squared_distance(mean, centroid, dims));
    return terms;
  }

  ThreadPool& pool_;
  const Kernels& kernels_;
  ClusterLocks locks_;
  std::unique_ptr<engine::MiniBatchOps> minibatch_;
};

}  // namespace

std::unique_ptr<engine::Ops> make_ops(ThreadPool& pool, const Kernels& kernels) {
  return std::make_unique<CpuOps>(pool, kernels);
}

}  // namespace flashkmeans::cpu
