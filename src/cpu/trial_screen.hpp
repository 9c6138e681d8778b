#pragma once

#include <array>

#include "base/arena.hpp"
#include "cpu/filter.hpp"

namespace flashkmeans::cpu {

/// The float32 filter for k-means++. A late trial brings few rows nearer, and this rules out most of the others.
class TrialScreen {
 public:
  /// With fewer picks it does not pay.
  static constexpr int kFewestPicks = 24;

  /// `points` is where each step's trials will be.
  TrialScreen(const Kernels& kernels, const RowBlock& rows, const double* points, Arena& arena)
      : kernels_(kernels),
        rows_(rows),
        capacity_(std::min(rows.longest, kMostValues / kMassFanOut / rows.dims * kMassFanOut)),
        filter_{.clusters = 0,
                .centroids = points,
                .bound = arena.take<Bound>(1),
                .centre = arena.take<double>(rows.dims),
                .lengths = arena.take<float>(kMaxTrials),
                .panels = arena.take<float>(panel_count(kernels, kMaxTrials) * panel_values(kernels, rows.dims))},
        tiles_(arena.take<float>(round_up(capacity_, kernels.tile_rows) * tile_steps(rows.dims))),
        staging_(arena.take<float>(kTransposedRows * tile_steps(rows.dims))),
        centre_distances_(arena.take<double>(capacity_)) {}

  /// `row` is scratch for one row.
  void start(int32_t problem, double* row) {
    const int32_t first = rows_.begin(problem);
    const int32_t count = std::min(capacity_, rows_.end(problem) - first);
    choose_frame(kernels_, rows_, problem, rows_.divisors != nullptr, filter_, row);
    kernels_.pack({&rows_, problem, first, count, filter_, nullptr, row, tiles_, staging_});
    for (int32_t index = 0; index < count; ++index) {
      kernels_.load_row(rows_, problem, first + index, row);
      centre_distances_[index] = kernels_.squared_distance(row, filter_.centre, rows_.dims);
    }
  }

  void set_trials(int trials) {
    filter_.clusters = trials;
    for (int panel = 0; panel < panel_count(kernels_, trials); ++panel)
      pack_panel(kernels_, filter_, rows_.dims, panel);
  }

  /// For rows of the problem from a multiple of `kMassFanOut` on: bit t of `open_trials[i]` is cleared only if trial t
  /// is no nearer than `nearest[i]`.
  void screen(int first, int count, const double* nearest, int32_t* open_trials) const {
    if (first >= capacity_) return;
    const Bound bound = *filter_.bound;
    const int64_t panels = panel_count(kernels_, filter_.clusters);
    for (int done = 0; done < count; done += kernels_.tile_rows) {
      const int lanes = std::min(kernels_.tile_rows, count - done);
      const float* tile = tiles_ + (first + done) * tile_steps(rows_.dims);
      const float* lengths = tile + int64_t{rows_.dims} * kernels_.tile_rows;
      std::array<float, kMassFanOut> limits{};
      for (int lane = 0; lane < lanes; ++lane) {
        limits[lane] = bound.limit(nearest[done + lane], centre_distances_[first + done + lane], lengths[lane]);
        open_trials[done + lane] = 0;
      }
      for (int64_t panel = 0; panel < panels; ++panel) {
        std::array<int32_t, kMassFanOut> hits;
        kernels_.screen(tile, filter_.panels + panel * panel_values(kernels_, rows_.dims), rows_.dims, limits.data(),
                        hits.data());
        const auto shift = static_cast<int>(panel * kernels_.panel_centroids);
        for (int lane = 0; lane < lanes; ++lane) open_trials[done + lane] |= hits[lane] << shift;
      }
    }
  }

 private:
  static constexpr int32_t kMostValues = 4 << 20;  // In the float32 copy. Rows past it are not screened.

  const Kernels& kernels_;
  const RowBlock& rows_;
  int32_t capacity_;
  Filter filter_;
  float* tiles_;
  float* staging_;
  double* centre_distances_;
};

}  // namespace flashkmeans::cpu
