#pragma once

#include "engine/rows/result_downloads.hpp"
#include "engine/stages/device_model.hpp"

namespace flashkmeans::engine {

/// Lists each row's nearest centroids, in place of assigning it. It has a model of its own, and takes a block in
/// pieces, since a row needs far more scratch for this.
class NearestLists {
 public:
  NearestLists(const Executor& exec, const Task& task, const Layout& layout, const DeviceModel& model);
  static Bytes workspace(const Executor& exec, const Task& task, const Layout& layout);

  /// Also writes the block's labels.
  void visit(const StoredBlock& block);
  void finish() { downloads_.finish(); }

 private:
  struct Arrays {
    Arrays(Carver& carver, const Executor& exec, const Task& task, const Layout& layout);

    Model model;
    Block block;
    int32_t* centroids;
    double* distances;
  };

  void list(const StoredBlock& block, int32_t problem, int32_t first, int32_t count);
  void deliver(const RowResults& values) const;

  const Executor& exec_;
  const Task& task_;
  double* all_centroids_;
  Workspace<Arrays> own_;
  ResultDownloads downloads_;
  int32_t prepared_problem_ = -1;
};

}  // namespace flashkmeans::engine
