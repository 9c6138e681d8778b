#pragma once

#include <optional>

#include "engine/rows/gather.hpp"
#include "engine/stages/task.hpp"

namespace flashkmeans::engine {

/// Chooses the centroids that the start does not give.
class Seeder {
 public:
  /// With `first_run`, the rows that this run needs first are collected from the blocks shown to `visit`.
  Seeder(const Executor& exec, const Task& task, RowStore& store, std::optional<int> first_run);
  static Bytes workspace(const Executor& exec, const Task& task, const Layout& layout);

  void visit(const StoredBlock& block);
  /// `centroids` holds the given ones of each problem.
  void seed(int run, double* centroids);

 private:
  [[nodiscard]] bool seeds_in_place() const;
  [[nodiscard]] Gather plan_gather(int run);
  [[nodiscard]] GatheredRows gather(int run);
  [[nodiscard]] std::vector<int64_t> draw_uniformly(int run) const;
  [[nodiscard]] std::vector<int64_t> draw_by_weight(int run);

  void seed_randomly(int run, double* centroids);
  void seed_one(int run, double* centroids);
  void seed_batch(int run, double* centroids);

  const Executor& exec_;
  const Task& task_;
  RowStore& store_;
  std::optional<Gather> early_;
  std::optional<GatheredRows> sample_;  ///< All runs draw from it.
};

}  // namespace flashkmeans::engine
