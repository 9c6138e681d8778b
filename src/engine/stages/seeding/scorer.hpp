#pragma once

#include <array>

#include "engine/memory/plan.hpp"
#include "engine/rows/result_downloads.hpp"
#include "engine/stages/task.hpp"

namespace flashkmeans::engine {

/// Finds each row's squared distance to the nearest of some centres. It leaves the run's own model and labels alone.
class Scorer {
 public:
  /// For up to `most_centres` centres, and `rows` rows in all.
  Scorer(const Executor& exec, const Task& task, const Layout& layout, int64_t rows, int32_t most_centres);
  /// What it takes once it is used.
  [[nodiscard]] int64_t device_bytes() const;
  [[nodiscard]] int32_t most_block_rows() const;
  /// It scores so many at a time against the latest centres.
  [[nodiscard]] int32_t block_rows() const { return model_.shape.block_rows; }

  void set_centres(double* centres, int32_t count);
  /// Tells the back end that only so many rows will meet the next centres, which may make a search not worth planning.
  void expect_rows(int64_t rows);
  /// Fills the rows' divisors, if they have any. `first` numbers the results. `ceilings` is as in `Block`.
  void score(const RowBlock& rows, int64_t first, bool only_distances, ResultDownloads& downloads,
             const float* ceilings = nullptr);

 private:
  /// One block's results are downloaded while the next is scored.
  struct Results {
    int32_t* labels = nullptr;
    double* distances = nullptr;
  };
  using Turns = std::array<Results, 2>;

  /// Returns the bytes that the arrays take.
  int64_t carve(void* memory, const Shape& shape, Model& model, Block& block, Turns& turns) const;
  [[nodiscard]] int64_t bytes_for_shape(const Shape& shape) const;
  [[nodiscard]] int64_t best_rows_for(int32_t centres) const;
  [[nodiscard]] int32_t block_rows_for(int32_t centres) const;
  void begin(const RowBlock& rows);

  const Executor& exec_;
  int64_t most_rows_;
  int32_t most_centres_;
  int64_t allowed_rows_;
  Model model_;
  Block block_;
  Turns turns_;
  Buffer<std::byte> memory_;
  int64_t capacity_ = 0;
  bool begun_ = false;
};

}  // namespace flashkmeans::engine
