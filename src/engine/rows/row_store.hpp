#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <vector>

#include "engine/rows/prefetcher.hpp"

namespace flashkmeans::engine {

struct StoredBlock : Block {
  int64_t first = 0;      ///< Among this device's rows.
  bool tracked = false;   ///< Its labels and state last from pass to pass.
  bool prepared = false;  ///< What `prepare_rows` wrote in the first pass lasts too.
};

using BlockVisitor = std::function<void(const StoredBlock&)>;

struct Sweep {
  bool last = false;  ///< Nothing is to be read ahead for another pass.
  /// Passes over the blocks for which it is false, where that saves work. Not for the first pass.
  std::function<bool(const StoredBlock&)> wanted = {};
};

/// One device's rows in blocks, wherever they live, and the passes over them.
class RowStore {
 public:
  /// `labels`, if not null, is the caller's device memory for every row's label. Passes count their rows in `progress`.
  RowStore(const Executor& exec, ReaderPool& readers, const Shard& shard, const PlanRequest& request,
           const RowPlan& plan, int32_t* labels, Progress& progress);
  /// Borrows rows that are on the device, with their weights and divisors.
  RowStore(const Executor& exec, const RowBlock& rows, const Layout& layout);

  /// Enqueues one pass. The first goes in row order; later ones alternate the tiers so that the bus stays busy.
  void sweep(const BlockVisitor& visit, const Sweep& how = {});
  /// Stops the reading for a pass that was cut short.
  void abandon() { prefetcher_.reset(); }

  /// Only the kept blocks' pointers are valid outside a visit.
  [[nodiscard]] const std::vector<StoredBlock>& blocks() const { return blocks_; }
  [[nodiscard]] const Layout& layout() const { return layout_; }
  [[nodiscard]] int64_t rows() const { return rows_; }
  [[nodiscard]] bool caches() const { return prefetcher_ && prefetcher_->caches(); }
  [[nodiscard]] double expected_seconds() const { return request_->expected_seconds(); }
  [[nodiscard]] bool all_kept() const { return layout_.kept_rows == rows_; }
  [[nodiscard]] bool all_tracked() const { return layout_.tracked_rows == rows_; }
  [[nodiscard]] bool is_one_kept_block() const { return blocks_.size() == 1 && layout_.kept_rows == rows_; }
  /// Whether a sweep holds the host a few blocks ahead of the device, so that progress is true and cancelling is quick.
  [[nodiscard]] bool is_paced() const { return paced_; }

 private:
  /// A kept block, or the blocks of one parcel that is not kept.
  struct Step {
    size_t begin;
    size_t end;
  };

  template <class T>
  T* hold(int64_t bytes);
  void cut_blocks(const RowPlan& plan, const RowArrays& arrays, int32_t* labels);
  void interleave();
  [[nodiscard]] bool is_kept(const Step& step) const { return blocks_[step.begin].first < layout_.kept_rows; }
  void announce(const std::vector<Step>& steps, bool another_pass);
  void load_kept(const StoredBlock& block);
  void visit_parcel(const Step& step, const BlockVisitor& visit);
  void widen_weights(const StoredBlock& block, double* out);
  void pace(const StoredBlock& block);

  const Executor& exec_;
  const Shard* shard_ = nullptr;
  const PlanRequest* request_ = nullptr;
  Layout layout_;
  int64_t rows_;
  std::vector<Buffer<std::byte>> buffers_;
  Buffer<int32_t> starts_;
  Parcel kept_;
  double* shared_weights_ = nullptr;
  int32_t* shared_labels_[2] = {};
  std::vector<StoredBlock> blocks_;
  std::vector<Step> steps_;
  bool paced_ = false;
  bool loaded_ = false;
  int64_t parcels_loaded_ = 0;
  Progress* progress_ = nullptr;
  int64_t visits_ = 0;
  std::deque<int32_t> in_flight_;
  int64_t rows_in_flight_ = 0;
  std::unique_ptr<Prefetcher> prefetcher_;  ///< Last, so that its readers stop before the buffers go.
};

}  // namespace flashkmeans::engine
