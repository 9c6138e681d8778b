// The inner loops, compiled once for each instruction set.
//
// An isa_*.cpp file includes this header first, then switches the compiler's target and includes simd_*.hpp. So every
// shared inline function is compiled for the baseline, and the linker cannot pick a copy with wider instructions.
// For that reason, all that simd_*.hpp needs is included here.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>
#include <utility>

#include "base/distance.hpp"
#include "base/element.hpp"
#include "base/greedy_seeding.hpp"
#include "base/lloyd_state.hpp"
#include "base/minibatch/search.hpp"
#include "base/row_block.hpp"
#include "cpu/bound.hpp"

namespace flashkmeans::cpu {

/// The most rows in one call of `Kernels::label`. A multiple of every `tile_rows`.
constexpr int kMaxLabelRows = 256;

/// One problem's centroids as the filter reads them.
struct Filter {
  int32_t clusters;
  const double* centroids;
  Bound* bound;
  double* centre;
  float* lengths;  ///< Of each centred and scaled centroid, rounded up; infinite if it is too long to be scored.
  /// A panel is `dims + 2` steps of `panel_centroids` values: the scores' start values, the negated coordinates, and
  /// the factors of the row's length.
  float* panels;
};

struct LabelJob {
  const RowBlock* rows;
  int32_t problem;
  int32_t first;
  int32_t count;
  Filter filter;
  int32_t* labels;  ///< `count` results.
  double* row;      ///< Scratch for `dims` values.
  float* tiles;     ///< Scratch for `tile_steps(dims)` values for each row, in whole tiles.
  float* staging;   ///< Scratch for `tile_steps(dims)` values for each of `kTransposedRows`.
};

constexpr int kTransposedRows = 4;

/// A tile holds, for each coordinate and then for the length, the values of all its rows side by side.
inline int64_t tile_steps(int dims) { return round_up(dims + 1, kTransposedRows); }

inline const void* row_address(const RowBlock& rows, int32_t problem, int32_t row) {
  return static_cast<const char*>(rows.values) +
         (row * rows.row_stride + problem * rows.problem_skew) * size_of(rows.type);
}

inline double divisor_of(const RowBlock& rows, int32_t row) {
  return rows.divisors != nullptr ? rows.divisors[row] : 1;
}
inline double weight_of(const RowBlock& rows, int32_t row) { return rows.weights != nullptr ? rows.weights[row] : 1; }

/// Scores up to `tile_rows` queries against up to `kKeyedPlaces` candidates, as base/minibatch/search.hpp defines it.
struct CodeJob {
  int32_t quads;
  minibatch::Codes queries;
  std::span<const int32_t> picks;  ///< The queries' numbers.
  minibatch::Codes candidates;
  int32_t count;
  int buckets;      ///< A power of two.
  int32_t* minima;  ///< buckets x tile_rows.
  float* scratch;   ///< `4 * quads` values for each of `tile_rows + panel_centroids`.
};

struct Kernels {
  const char* name;
  int tile_rows;
  int panel_centroids;

  /// Converts stored values to float64 and divides them.
  void (*widen)(const void* values, DType type, int count, double divisor, double* out);
  /// Grows `range` to cover the values.
  void (*cover)(const double* values, int count, MagnitudeRange& range);
  bool (*all_valid)(const double* values, int count);
  double (*squared_distance)(const double* a, const double* b, int dims);
  double (*unit_divisor)(const double* values, int dims);
  /// The squared distances from `point` to `kMassFanOut` rows that lie coordinate by coordinate. `dims <= kLanes`.
  void (*narrow_distances)(const double* columns, const double* point, int dims, double* out);
  /// Adds or removes `weight * values[j]` in the limbs that start at `limbs + j`.
  void (*add_exact)(const FixedPoint& format, const double* values, int count, double weight, bool remove,
                    int64_t* limbs, int64_t stride);
  /// Finds each row's nearest centroid. Returns how many float64 distances that took.
  int64_t (*label)(const LabelJob& job);
  /// Only makes the job's tiles.
  void (*pack)(const LabelJob& job);
  /// For each row of a tile, sets bit c of `hits` unless centroid c of the panel scores above the row's limit.
  void (*screen)(const float* tile, const float* panel, int dims, const float* limits, int32_t* hits);
  /// Screens panels from `first` up to `end`, and returns the first with any hit, or `end`.
  int64_t (*sweep)(const float* tile, const float* panels, int dims, int64_t first, int64_t end, const float* limits,
                   int32_t* hits);
  /// Writes the scores of a tile's rows for each centroid of the panel, laid out as a tile's steps are.
  void (*multiply)(const float* tile, const float* panel, int dims, float* scores);
  void (*score_codes)(const CodeJob& job);

  void load_row(const RowBlock& rows, int32_t problem, int32_t row, double* out) const {
    widen(row_address(rows, problem, row), rows.type, rows.dims, divisor_of(rows, row), out);
  }

  void scale_to_unit(double* values, int dims) const {
    const double divisor = unit_divisor(values, dims);
    for (int j = 0; j < dims; ++j) values[j] /= divisor;
  }
};

/// Those that this processor can run, the fastest first.
std::span<const Kernels* const> usable_kernels();

extern const Kernels kPortableKernels;
#ifdef __x86_64__
extern const Kernels kAvx2Kernels;
extern const Kernels kAvx512Kernels;
#endif

}  // namespace flashkmeans::cpu
