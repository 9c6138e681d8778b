#pragma once

#include "engine/backend/minibatch_ops.hpp"
#include "engine/stages/minibatch/schedule.hpp"
#include "engine/stages/task.hpp"

namespace flashkmeans::engine {

/// How rows look for their centroids.
struct SearchMode {
  int32_t probes = 0;  ///< The nearest groups that a row looks at. 0: all centroids, with no groups.
  int32_t local = 0;   ///< Whether codes are taken about each group's centre, because 8 bits about one are too few.
  int32_t groups = 0;
};

/// A batch in the frame, and what the search finds for each of its rows.
struct Batch {
  minibatch::Quad* vectors;
  double* weights;
  minibatch::Codes codes;
  int32_t* labels;
  minibatch::Residual* residuals;
};

/// The centroids as 8-bit codes in groups, and the approximate search among them.
class CentroidIndex {
 public:
  /// What a checkpoint must hold of it.
  struct Groups {
    minibatch::Quad* centres;
    int32_t* group_of;
  };

  struct Arrays {
    Arrays(Carver& carver, const Executor& exec, const Task& task, const Schedule& schedule);

    int32_t trial_rows;
    int32_t most_pairs;
    int32_t most_codes;
    minibatch::Codes centroid_codes;
    minibatch::Codes centre_codes;
    minibatch::Codes spare_codes;  ///< Of pairs, or of centroids that are being filed.
    int64_t* order;
    int64_t* offsets;
    int32_t* places;
    int32_t* probed;
    minibatch::Match* matches;
    std::byte* scratch;
    minibatch::Match* trial_matches;  ///< These three are pinned.
    int32_t* trial_probed;
    minibatch::CodeTerms* trial_terms;
  };

  CentroidIndex(const Executor& exec, const Task& task, const Schedule& schedule, const minibatch::Quad* centroids,
                const Groups& groups);

  [[nodiscard]] minibatch::Filing filing() const;
  [[nodiscard]] SearchMode mode() const { return mode_; }

  /// Makes groups afresh, and chooses the cheapest search that loses little on the batch's first rows.
  void calibrate(const Batch& batch, minibatch::Clusters clusters);
  /// Takes up groups from a checkpoint.
  void restore(SearchMode mode);
  /// Lets the groups follow the centroids.
  void refile();
  void search(const Batch& batch, const minibatch::Clusters& clusters);

 private:
  void regroup(bool from_scratch);
  void sort_by_group();
  void pack();
  minibatch::CentroidSearch match(const Batch& batch, int32_t first, int32_t rows);
  void start_groups(int32_t groups);
  void try_search(const Batch& batch);
  [[nodiscard]] std::vector<minibatch::Residual> try_locally(const Batch& batch, minibatch::Clusters clusters);
  [[nodiscard]] int32_t fewest_probes() const;
  [[nodiscard]] bool is_too_coarse() const;

  const Executor& exec_;
  const Task& task_;
  const Schedule& schedule_;
  MiniBatchOps& ops_;
  int32_t quads_;
  const minibatch::Quad* centroids_;
  Groups groups_;
  Workspace<Arrays> arrays_;
  SearchMode mode_;
};

}  // namespace flashkmeans::engine
