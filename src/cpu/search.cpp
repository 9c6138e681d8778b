#include "cpu/search.hpp"

#include "base/principal_axes.hpp"
#include "cpu/parallel.hpp"
#include "cpu/sweep.hpp"

namespace flashkmeans::cpu {
namespace {

constexpr std::array kDepths = {8, 16, 32, 48, 64, 96, 128};
constexpr int kAxes = kDepths.back();
constexpr int kWidestPanel = 16;
constexpr int32_t kMostDims = 4096;  // The bound on the projection's rounding assumes it.

/// A core multiplies and adds for about one tile of rows in a cycle.
double filter_cycles(const Kernels& kernels, int64_t clusters, int dims) {
  return static_cast<double>(clusters) * (dims + 4) / kernels.tile_rows;
}
double distance_cycles(int dims) { return 60 + 1.5 * dims; }

}  // namespace

bool Search::may_pay(const engine::Shape& shape) {
  const int64_t values = int64_t{shape.clusters} * shape.dims;
  return shape.search != Switch::off && shape.problems == 1 && shape.dims >= 16 && shape.dims <= kMostDims &&
         shape.clusters >= 1024 && values <= 1 << 28 && shape.rows >= 1 << 14;
}

Search::Search(const Kernels& kernels, const engine::Shape& shape, int slots, int label_rows, Arena& arena)
    : kernels_(kernels), shape_(shape) {
  const bool is_forced = shape.search == Switch::on && shape.problems == 1 && shape.dims <= kMostDims;
  if (!is_forced && (!may_pay(shape) || shape.block_rows < kFewestBlockRows)) return;
  for (const int depth : kDepths) most_depth_ = depth <= shape.dims / 2 || !may_pay(shape) ? depth : most_depth_;
  // The last panel of axes may reach past a tile's end.
  slot_values_ = label_rows * tile_steps(most_depth_) + int64_t{kWidestPanel} * kernels.tile_rows;
  state_ = arena.take<State>(1);
  axes_ = arena.take<float>(int64_t{shape.dims} * kAxes);
  axis_panels_ = arena.take<float>(panel_count(kernels, most_depth_) * panel_values(kernels, shape.dims));
  panels_ = arena.take<float>(panel_count(kernels, shape.clusters) * panel_values(kernels, most_depth_));
  tiles_ = arena.take<float>(slots * slot_values_);
}

size_t Search::heap_bytes() const {
  return most_depth_ > 0 ? PrincipalAxes::heap_bytes(shape_.clusters, shape_.dims, most_depth_) : 0;
}

void Search::note_centroids(engine::Visit visit) const {
  if (most_depth_ > 0 && (visit == engine::Visit::first || state_->centroids == Centroids::projected))
    state_->centroids = visit == engine::Visit::first ? Centroids::unseen : Centroids::moved;
}

bool Search::prepare(ThreadPool& pool, const LabelJob& job) const {
  if (most_depth_ == 0) return false;
  if (state_->centroids == Centroids::unseen) plan(pool, job);
  if (state_->centroids == Centroids::moved && state_->depth > 0) project_centroids(pool, job.filter);
  state_->centroids = Centroids::projected;
  return state_->depth > 0;
}

// Finding out takes at most about 2% of the filter's time.
std::vector<int> Search::affordable_depths(int threads) const {
  // Time hardly matters here, so that tests which force the search can meet every depth.
  if (!may_pay(shape_)) return {kDepths[(shape_.rows + shape_.dims + shape_.clusters) % kDepths.size()]};
  constexpr double kCyclesPerSecond = 3e9;
  const double row = filter_cycles(kernels_, shape_.clusters, shape_.dims);
  double left = 0.02 * row * static_cast<double>(shape_.rows) / threads * (shape_.iterates ? 5 : 1);
  std::vector<int> depths;
  for (const int depth : kDepths) {
    left -= 2 * row * kernels_.tile_rows + 0.5 * shape_.clusters * shape_.dims * depth / threads;
    const bool fits = left > kCyclesPerSecond * PrincipalAxes::expected_seconds(threads, shape_.dims, depth);
    if (depth <= most_depth_ && (fits || shape_.search == Switch::on)) depths.push_back(depth);
  }
  return depths;
}

/// For each row.
double Search::trial_cycles(const LabelJob& job) const {
  RowBlock sample = *job.rows;
  const int32_t count = std::min(sample.rows, kernels_.tile_rows);
  const int32_t stride = sample.rows / count;
  std::array<double, kMaxLabelRows> divisors;
  for (int32_t index = 0; index < count; ++index) divisors[index] = divisor_of(sample, index * stride);
  if (sample.divisors != nullptr) sample.divisors = divisors.data();
  sample.row_stride *= stride;
  std::array<int32_t, kMaxLabelRows> labels;
  const double most = count * filter_cycles(kernels_, shape_.clusters, shape_.dims) / distance_cycles(shape_.dims);
  const int64_t measured = label({&sample, 0, 0, count, job.filter, labels.data(), job.row, job.tiles, job.staging}, 0,
                                 nullptr, static_cast<int64_t>(most));
  return filter_cycles(kernels_, shape_.clusters, state_->depth) + filter_cycles(kernels_, state_->depth, shape_.dims) +
         static_cast<double>(measured) / count * distance_cycles(shape_.dims);
}

void Search::plan(ThreadPool& pool, const LabelJob& job) const {
  state_->depth = 0;
  const std::vector<int> depths = affordable_depths(pool.size());
  if (depths.empty()) return;
  const int dims = shape_.dims;
  const int64_t points = std::min<int64_t>(shape_.clusters, PrincipalAxes::useful_points(depths.back()));
  std::vector<double> sample(points * dims);
  for (int64_t point = 0; point < points; ++point)
    std::copy_n(job.filter.centroids + point * shape_.clusters / points * dims, dims, &sample[point * dims]);
  const PrincipalAxes axes(pool, sample, dims, depths.back() - 1);
  for (int64_t j = 0; j < dims; ++j) std::copy_n(&axes.values[j * axes.stride], axes.stride, axes_ + j * kAxes);
  const int width = kernels_.panel_centroids;
  std::fill_n(axis_panels_, panel_count(kernels_, most_depth_) * panel_values(kernels_, dims), 0.0F);
  for (int axis = 0; axis + 1 < depths.back(); ++axis) {
    float* steps = axis_panels_ + axis / width * panel_values(kernels_, dims) + axis % width;
    for (int64_t j = 0; j < dims; ++j) steps[(j + 1) * width] = axes_[j * kAxes + axis];
  }

  double least = shape_.search == Switch::on ? HUGE_VAL : 0.85 * filter_cycles(kernels_, shape_.clusters, dims);
  int best = 0;
  for (const int depth : depths) {
    if (filter_cycles(kernels_, shape_.clusters, depth) >= least) break;
    state_->depth = depth;
    project_centroids(pool, job.filter);
    if (const double cycles = trial_cycles(job); cycles < least) std::tie(least, best) = std::pair(cycles, depth);
  }
  if (std::exchange(state_->depth, best) != best) state_->centroids = Centroids::moved;
}

Filter Search::projected_filter() const {
  return {shape_.clusters, nullptr, &state_->bound, nullptr, nullptr, panels_};
}

void Search::project_centroids(ThreadPool& pool, const Filter& filter) const {
  const int dims = shape_.dims;
  const int depth = state_->depth;
  const int64_t width = kernels_.panel_centroids;
  state_->bound = make_bound(depth, 0);
  for_each_item(pool, pool.size(), panel_count(kernels_, shape_.clusters), width * dims * depth / 4,
                [&](int64_t panel, int64_t /*slot*/) {
                  const auto count = static_cast<int32_t>(std::min(width, shape_.clusters - panel * width));
                  std::array<double, size_t{kWidestPanel} * kAxes> projected = {};
                  for (int64_t place = 0; place < count; ++place) {
                    const double* centroid = filter.centroids + (panel * width + place) * dims;
                    double* along = &projected[place * depth];
                    double square = 0;
                    for (int64_t j = 0; j < dims; ++j) {
                      const double value = (centroid[j] - filter.centre[j]) * filter.bound->scale;
                      square += value * value;
                      for (int axis = 0; axis + 1 < depth; ++axis) along[axis] += value * axes_[j * kAxes + axis];
                    }
                    for (int axis = 0; axis + 1 < depth; ++axis) square -= along[axis] * along[axis];
                    along[depth - 1] = square < 0 ? 0 : std::sqrt(square);
                  }
                  std::array<double, kAxes> origin = {};
                  std::array<float, kWidestPanel> lengths;
                  pack_panel(kernels_,
                             {count, projected.data(), &state_->bound, origin.data(), lengths.data(),
                              panels_ + panel * panel_values(kernels_, depth)},
                             depth, 0);
                });
}

void Search::project_tile(const LabelJob& job, int base, float* projected, RowTerms* terms) const {
  const int dims = shape_.dims;
  const int64_t depth = state_->depth;
  const int64_t rows = kernels_.tile_rows;
  for (int64_t axis = 0; axis + 1 < depth; axis += kernels_.panel_centroids) {
    kernels_.multiply(job.tiles + base * tile_steps(dims),
                      axis_panels_ + axis / kernels_.panel_centroids * panel_values(kernels_, dims), dims,
                      projected + axis * rows);
  }
  const double epsilon = job.filter.bound->epsilon;
  for (int lane = 0; lane < rows; ++lane) {
    const double length = packed_length(kernels_, job.tiles, dims, base + lane);
    double explained = 0;
    for (int64_t axis = 0; axis + 1 < depth; ++axis)
      explained += double{projected[axis * rows + lane]} * projected[axis * rows + lane];
    const auto remainder = static_cast<float>(std::sqrt(std::max(0.0, length * length - explained)));
    const double along_axes = epsilon * std::sqrt(depth) * length;
    const double remainder_square = (3 * along_axes + 5 * epsilon * length + 4 * kLengthPadding) * length;
    const double of_remainder = std::min(std::sqrt(remainder_square), remainder_square / remainder);
    terms[lane] = {explained + double{remainder} * remainder, 1.01 * (along_axes + of_remainder) + 0x1p-21 * length};
    projected[(depth - 1) * rows + lane] = remainder;
    projected[depth * rows + lane] = static_cast<float>(std::sqrt(terms[lane].square) * (1 + 0x1p-22)) + kLengthPadding;
    if (length <= kLongestRow) continue;
    terms[lane] = {0, HUGE_VAL};
    clear_packed_row(kernels_, projected, static_cast<int>(depth), lane);
  }
}

int64_t Search::label(const LabelJob& job, int64_t slot, const int32_t* guesses, int64_t most) const {
  const int dims = shape_.dims;
  const Bound bound = *job.filter.bound;
  float* tiles = tiles_ + slot * slot_values_;
  std::array<RowTerms, kMaxLabelRows> terms;
  kernels_.pack(job);
  for (int base = 0; base < job.count; base += kernels_.tile_rows)
    project_tile(job, base, tiles + base * tile_steps(state_->depth), &terms[base]);

  std::array<float, kMaxLabelRows> limits;
  std::array<double, kMaxLabelRows> least;
  limits.fill(-HUGE_VALF);
  least.fill(HUGE_VAL);
  int64_t measured = 0;
  int loaded = -1;
  const auto offer = [&](int index, int32_t cluster) {
    if (std::exchange(loaded, index) != index) kernels_.load_row(*job.rows, 0, job.first + index, job.row);
    const double distance = kernels_.squared_distance(job.row, job.filter.centroids + int64_t{cluster} * dims, dims);
    if (++measured > most) return limits.fill(-HUGE_VALF);
    if (!(distance < least[index] || (distance == least[index] && cluster < job.labels[index]))) return;
    least[index] = distance;
    job.labels[index] = cluster;
    const double reach =
        (std::sqrt(distance) * bound.scale + std::sqrt(2 * bound.underflow)) * (1 + 0x1p-28) + terms[index].error;
    limits[index] = static_cast<float>((reach * reach - terms[index].square) / 2);
  };
  for (int index = 0; index < job.count; ++index) {
    limits[index] = HUGE_VALF;
    job.labels[index] = 0;
    if (guesses != nullptr) offer(index, guesses[index]);
  }
  sweep_tiles(kernels_, tiles, job.count, projected_filter(), state_->depth, limits.data(), offer);
  return measured;
}

}  // namespace flashkmeans::cpu
