#pragma once

#include "engine/row_store.hpp"

namespace flashkmeans::engine {

/// The small records of a job. They are neighbours, so that one call clears or copies several.
struct Records {
  Records(void* base, int32_t problems);

  Inspection* inspection;
  Scatter* scatter;
  RunStatus* status;
  IterationRecord* history;
  WideSum* inertia;
  int64_t findings_bytes;  ///< From `inspection` to the end of `scatter`.
  int64_t poll_bytes;      ///< From `status` to the end of `history`.
  int64_t bytes;
};

/// A job's centroids, workspace and records on the device.
class DeviceModel {
 public:
  DeviceModel(const Context& context, const Job& job, const Shape& shape);
  /// Without the back end's workspace.
  static Bytes reserve(const Context& context, const Job& job);

  /// Puts the given centroids in front of each problem's others.
  void load_start();

  /// The model in which finished problems are passed over.
  [[nodiscard]] const Model& running() const { return model_; }
  /// The model in which none is, if need be with other centroids.
  [[nodiscard]] Model whole(double* centroids = nullptr) const;
  [[nodiscard]] double* centroids() const { return model_.centroids; }
  [[nodiscard]] const Records& records() const { return records_; }

  /// Repeats what the first pass did, if the block has not kept it.
  void prepare(const StoredBlock& block) const {
    if (!block.prepared) context_.ops.prepare_rows(whole(), block, nullptr, nullptr);
  }

 private:
  const Context& context_;
  const Job& job_;
  Buffer<double> centroids_;
  Buffer<double> origins_;
  Buffer<std::byte> workspace_;
  Buffer<std::byte> record_memory_;
  Buffer<std::byte> uploaded_start_;
  Records records_;
  Model model_;
};

/// Copies words [first, first + count) of every cluster's sums, for `problems` problems, densely to `out`.
void copy_cluster_words(Ops& ops, const SumLayout& layout, const int64_t* sums, int32_t problems, int64_t first,
                        int32_t count, int64_t* out);

}  // namespace flashkmeans::engine
