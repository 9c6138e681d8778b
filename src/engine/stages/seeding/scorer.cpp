#include "engine/stages/seeding/scorer.hpp"

#include <algorithm>
#include <bit>

namespace flashkmeans::engine {
namespace {

constexpr int64_t kFewestRows = 256;
/// Their results fit the slots of the downloads, so the device need not wait for the host to take them.
constexpr int64_t kMostRows = 1 << 19;
constexpr int64_t kMostBytes = 1 << 28;
constexpr int64_t kMostGrowth = 4;

/// The power of two under `count`, or 0.
template <class T>
T below(T count) {
  return static_cast<T>(std::bit_floor(static_cast<uint64_t>(count - 1)));
}

}  // namespace

Scorer::Scorer(const Executor& exec, const Task& task, const Layout& layout, int64_t rows, int32_t most_centres)
    : exec_(exec),
      most_rows_(std::max<int64_t>(rows, 1)),
      most_centres_(most_centres),
      allowed_rows_(std::max(layout.block_rows, kFewestRows)) {
  model_.shape = {.type = task.rows.type(),
                  .dims = task.dims(),
                  .metric = task.cosine() ? Metric::cosine : Metric::l2,
                  .rows = most_rows_,
                  .iterates = false,
                  .tuning = task.tuning,
                  .search = task.search};
  set_centres(nullptr, most_centres);
}

// It changes only just above powers of two, as `device_bytes` assumes.
int64_t Scorer::best_rows_for(int32_t centres) const {
  Shape shape = model_.shape;
  shape.clusters =
      static_cast<int32_t>(std::min<int64_t>(std::bit_ceil(static_cast<uint32_t>(centres)), most_centres_));
  shape.rows = most_rows_;
  shape.block_rows = 1;
  shape.aligned = false;
  return std::min({most_rows_, kMostRows, kMostBytes / (2 * int64_t{shape.dims} + 64),
                   int64_t{exec_.ops.footprint(shape).best_block_rows}});
}

// The layout's blocks suit the most centres. Fewer need less scratch for a row, and so get larger blocks.
int32_t Scorer::block_rows_for(int32_t centres) const {
  const int64_t best = best_rows_for(centres);
  return static_cast<int32_t>(
      std::min(best, allowed_rows_ * std::clamp<int64_t>(best / best_rows_for(most_centres_), 1, kMostGrowth)));
}

int32_t Scorer::most_block_rows() const {
  int32_t most = 0;
  for (int32_t centres = most_centres_; centres > 0; centres = below(centres))
    most = std::max(most, block_rows_for(centres));
  return most;
}

int64_t Scorer::carve(void* memory, const Shape& shape, Model& model, Block& block, Turns& turns) const {
  const Footprint footprint = exec_.ops.footprint(shape);
  const int64_t rows = shape.block_rows;
  Arena arena(memory);
  model.workspace = arena.take<std::byte>(static_cast<int64_t>(footprint.workspace));
  model.origins = arena.take<double>(model_.shape.dims);
  block.state = arena.take<std::byte>(rows * static_cast<int64_t>(footprint.state_per_row));
  block.copy = arena.take<std::byte>(rows * static_cast<int64_t>(footprint.copy_per_row));
  for (Results& results : turns) results = {arena.take<int32_t>(rows), arena.take<double>(rows)};
  return static_cast<int64_t>(arena.used());
}

int64_t Scorer::bytes_for_shape(const Shape& shape) const {
  Model model;
  Block block;
  Turns turns;
  return carve(nullptr, shape, model, block, turns);
}

// A back end may need more for fewer centres or rows, since it changes its kernels just above powers of two.
int64_t Scorer::device_bytes() const {
  int64_t bytes = 0;
  Shape shape = model_.shape;
  const int64_t fewest_rows = shape.search == Switch::automatic ? 1 : most_rows_;
  for (shape.clusters = most_centres_; shape.clusters > 0; shape.clusters = below(shape.clusters)) {
    shape.block_rows = block_rows_for(shape.clusters);
    for (shape.rows = most_rows_; shape.rows >= fewest_rows; shape.rows = below(shape.rows)) {
      for (const bool aligned : {false, true}) {
        shape.aligned = aligned;
        bytes = std::max(bytes, bytes_for_shape(shape));
      }
    }
  }
  return bytes;
}

void Scorer::set_centres(double* centres, int32_t count) {
  model_.centroids = centres;
  model_.shape.clusters = count;
  model_.shape.block_rows = block_rows_for(count);
  begun_ = false;
}

// A search that is forced may take more memory for fewer rows.
void Scorer::expect_rows(int64_t rows) { model_.shape.rows = model_.shape.search == Switch::on ? most_rows_ : rows; }

void Scorer::begin(const RowBlock& rows) {
  model_.shape.aligned = is_aligned(rows);
  if (const int64_t bytes = bytes_for_shape(model_.shape); bytes > capacity_) {
    memory_.reset();
    capacity_ = std::max(bytes, device_bytes());
    memory_ = exec_.memory.take(capacity_);
  }
  carve(memory_.get(), model_.shape, model_, block_, turns_);
  exec_.ops.begin(model_, rows);
  exec_.ops.prepare_centroids(model_, Visit::first);
  begun_ = true;
}

void Scorer::score(const RowBlock& rows, int64_t first, bool only_distances, ResultDownloads& downloads,
                   const float* ceilings) {
  for (int32_t offset = 0; offset < rows.rows; offset += model_.shape.block_rows) {
    block_.rows = slice_block(rows, 0, offset, std::min(model_.shape.block_rows, rows.rows - offset));
    block_.ceilings = ceilings != nullptr ? ceilings + offset : nullptr;
    if (!begun_) begin(block_.rows);
    std::swap(turns_[0], turns_[1]);
    const auto [labels, distances] = turns_[0];
    block_.labels = labels;
    exec_.ops.prepare_rows(model_, block_, nullptr, nullptr);
    exec_.ops.assign(model_, block_, Visit::first, {}, nullptr);
    exec_.ops.measure(model_, block_, distances, nullptr, nullptr);
    downloads.send_in_turn({first + offset, block_.rows.rows, only_distances ? nullptr : labels, distances,
                            only_distances ? nullptr : block_.rows.weights});
    exec_.heartbeat();
  }
}

}  // namespace flashkmeans::engine
