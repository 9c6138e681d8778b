// Labelling: a float32 filter, then float64 distances for the rows that it leaves unsure. See kernels.hpp.
//
// Rows lie across the lanes and centroids are broadcast. A tile of rows meets a panel of centroids in registers, and
// each lane keeps its own row's best score, runner-up and label, so nothing is ever reduced across lanes.
#pragma once

#include "cpu/kernels.hpp"
#include "cpu/simd_codes.hpp"

namespace flashkmeans::cpu {

template <class Isa>
class SimdLabeller {
 public:
  static constexpr Kernels kernels(const char* name) {
    return {.name = name,
            .tile_rows = kTileRows,
            .panel_centroids = kPanel,
            .widen = Rows::widen,
            .cover = Rows::cover,
            .all_valid = Rows::all_valid,
            .squared_distance = Rows::squared_distance,
            .unit_divisor = Rows::unit_divisor,
            .narrow_distances = Rows::narrow_distances,
            .add_exact = Rows::add_exact,
            .label = label,
            .pack = pack_all,
            .screen = screen,
            .sweep = sweep,
            .multiply = multiply,
            .score_codes = SimdCodes<Isa>::score};
  }

 private:
  using Rows = SimdRows<Isa>;
  using Floats = typename Isa::Floats;
  using Ints = decltype(Floats{} < Floats{});
  using Quad [[gnu::vector_size(16)]] = float;
  static constexpr int kWidth = sizeof(Floats) / sizeof(float);
  static constexpr int kRowVectors = Isa::kRowVectors;
  static constexpr int kTileRows = kRowVectors * kWidth;
  static constexpr int kPanel = Isa::kPanelCentroids;
  static constexpr int64_t kCachedPanelValues = 32 << 10;  // Stay in L2 while all tiles pass by.
  static constexpr float kInfinity = std::numeric_limits<float>::infinity();
  using Scores = Floats[kPanel][kRowVectors];

  struct Nearest {
    double distance = std::numeric_limits<double>::infinity();
    int32_t cluster = 0;
  };

  struct Leaders {
    Floats best[kRowVectors];
    Floats second[kRowVectors];
    Ints cluster[kRowVectors];
  };

  static int64_t panel_values(int dims) { return int64_t{dims + 2} * kPanel; }
  static int64_t tile_values(int dims) { return tile_steps(dims) * kTileRows; }

  static void widen_row(const LabelJob& job, int index) {
    const RowBlock& rows = *job.rows;
    const int32_t row = job.first + index;
    Rows::widen(row_address(rows, job.problem, row), rows.type, rows.dims, divisor_of(rows, row), job.row);
  }

  template <class T>
  static void centre(const T* __restrict values, const Filter& filter, int dims, float* __restrict out) {
    const double* __restrict origin = filter.centre;
    const double scale = filter.bound->scale;
    for (int j = 0; j < dims; ++j) out[j] = static_cast<float>((values[j] - origin[j]) * scale);
  }

  static void stage_row(const LabelJob& job, int index, float* out) {
    const RowBlock& rows = *job.rows;
    if (rows.type == DType::f32 && rows.divisors == nullptr) {
      centre(rows.row<float>(job.problem, job.first + index), job.filter, rows.dims, out);
    } else {
      widen_row(job, index);
      centre(job.row, job.filter, rows.dims, out);
    }
  }

  static void transpose_four_rows(const float* staged, int64_t steps, float* tile) {
    for (int64_t j = 0; j < steps; j += kTransposedRows) {
      Quad row[kTransposedRows];
      for (int i = 0; i < kTransposedRows; ++i) row[i] = Rows::template load<Quad>(staged + i * steps + j);
      const Quad low[] = {Rows::template shuffle<0, 4, 1, 5>(row[0], row[1]),
                          Rows::template shuffle<0, 4, 1, 5>(row[2], row[3])};
      const Quad high[] = {Rows::template shuffle<2, 6, 3, 7>(row[0], row[1]),
                           Rows::template shuffle<2, 6, 3, 7>(row[2], row[3])};
      Rows::store(tile + (j + 0) * kTileRows, Rows::template shuffle<0, 1, 4, 5>(low[0], low[1]));
      Rows::store(tile + (j + 1) * kTileRows, Rows::template shuffle<2, 3, 6, 7>(low[0], low[1]));
      Rows::store(tile + (j + 2) * kTileRows, Rows::template shuffle<0, 1, 4, 5>(high[0], high[1]));
      Rows::store(tile + (j + 3) * kTileRows, Rows::template shuffle<2, 3, 6, 7>(high[0], high[1]));
    }
  }

  /// Makes a tile of the first rows that `indices` names. If there are too few, some are repeated.
  static void pack(const LabelJob& job, const int32_t* indices, int count, float* tile) {
    const int dims = job.rows->dims;
    const int64_t steps = tile_steps(dims);
    for (int first = 0; first < kTileRows; first += kTransposedRows) {
      for (int i = 0; i < kTransposedRows && first < count; ++i) {
        stage_row(job, indices[lesser(first + i, count - 1)], job.staging + i * steps);
      }
      transpose_four_rows(job.staging, steps, tile + first);
    }

    Floats squares[kRowVectors] = {};
    for (int64_t j = 0; j < dims; ++j) {
      for (int v = 0; v < kRowVectors; ++v) {
        const auto value = Rows::template load<Floats>(tile + j * kTileRows + int64_t{v} * kWidth);
        squares[v] = Isa::multiply_add(value, value, squares[v]);
      }
    }
    float* lengths = tile + int64_t{dims} * kTileRows;
    __builtin_memcpy(lengths, squares, sizeof(squares));
    const auto upwards = static_cast<float>(1 + job.filter.bound->epsilon);
    for (int lane = 0; lane < kTileRows; ++lane) lengths[lane] = std::sqrt(lengths[lane]) * upwards + kLengthPadding;
  }

  static void pack_all(const LabelJob& job) {
    for (int first = 0; first < job.count; first += kTileRows) {
      int32_t indices[kTileRows];
      for (int lane = 0; lane < kTileRows; ++lane) indices[lane] = first + lane;
      pack(job, indices, job.count - first, job.tiles + first * tile_steps(job.rows->dims));
    }
  }

  [[gnu::always_inline]] static void score(const float* tile, const float* panel, int dims, Scores& scores) {
#pragma GCC unroll 16
    for (int c = 0; c < kPanel; ++c) {
#pragma GCC unroll 4
      for (int v = 0; v < kRowVectors; ++v) scores[c][v] = panel[c] - Floats{};
    }
    const float* const last = tile + int64_t{dims} * kTileRows;
    do {
      panel += kPanel;
      Floats values[kRowVectors];
#pragma GCC unroll 4
      for (int v = 0; v < kRowVectors; ++v) values[v] = Rows::template load<Floats>(tile + int64_t{v} * kWidth);
#pragma GCC unroll 16
      for (int c = 0; c < kPanel; ++c) {
        const Floats factor = panel[c] - Floats{};
#pragma GCC unroll 4
        for (int v = 0; v < kRowVectors; ++v) scores[c][v] = Isa::multiply_add(values[v], factor, scores[c][v]);
      }
      tile += kTileRows;
    } while (tile <= last);
  }

  [[gnu::noinline]] static void rank(const float* tile, const float* panels, int dims, int first, int end,
                                     Leaders& leaders) {
    for (int panel = first; panel < end; ++panel) {
      Scores scores;
      score(tile, panels + panel * panel_values(dims), dims, scores);
      asm volatile("" ::: "memory");  // Keeps the leaders out of the registers that the scores need.
#pragma GCC unroll 4
      for (int v = 0; v < kRowVectors; ++v) {
        Floats best = leaders.best[v];
        Floats second = leaders.second[v];
        Ints place = {};
#pragma GCC unroll 16
        for (int c = 0; c < kPanel; ++c) {
          place = scores[c][v] < best ? c + Ints{} : place;
          second = Isa::min(second, Isa::max(best, scores[c][v]));
          best = Isa::min(best, scores[c][v]);
        }
        leaders.cluster[v] = best < leaders.best[v] ? place + panel * kPanel : leaders.cluster[v];
        leaders.best[v] = best;
        leaders.second[v] = second;
      }
    }
  }

  static void screen(const float* tile, const float* panel, int dims, const float* limits, int32_t* hits) {
    Scores scores;
    score(tile, panel, dims, scores);
    list_hits(scores, limits, hits);
  }

  static int64_t sweep(const float* tile, const float* panels, int dims, int64_t first, int64_t end,
                       const float* limits, int32_t* hits) {
    for (; first < end; ++first) {
      Scores scores;
      score(tile, panels + first * panel_values(dims), dims, scores);
      Ints above = ~Ints{};
#pragma GCC unroll 4
      for (int v = 0; v < kRowVectors; ++v) {
        Floats least = scores[0][v];
#pragma GCC unroll 16
        for (int c = 1; c < kPanel; ++c) least = Isa::min(least, scores[c][v]);
        above &= least > Rows::template load<Floats>(limits + v * kWidth);
      }
      if (Isa::all(above)) continue;
      list_hits(scores, limits, hits);
      break;
    }
    return first;
  }

  static void multiply(const float* tile, const float* panel, int dims, float* out) {
    Scores scores;
    score(tile, panel, dims, scores);
    __builtin_memcpy(out, scores, sizeof(scores));
  }

  [[gnu::always_inline]] static void list_hits(const Scores& scores, const float* limits, int32_t* hits) {
#pragma GCC unroll 4
    for (int v = 0; v < kRowVectors; ++v) {
      const auto limit = Rows::template load<Floats>(limits + v * kWidth);
      Ints found = {};
#pragma GCC unroll 16
      for (int c = 0; c < kPanel; ++c) found |= ~(scores[c][v] > limit) & (1 << c);
      Rows::store(hits + v * kWidth, found);
    }
  }

  /// Centroids must be offered in ascending order, so that the first of equals stays.
  static void offer(const LabelJob& job, int32_t cluster, Nearest& nearest) {
    const int dims = job.rows->dims;
    const double distance = Rows::squared_distance(job.row, job.filter.centroids + int64_t{cluster} * dims, dims);
    if (distance < nearest.distance) nearest = {distance, cluster};
  }

  static int32_t scan_all(const LabelJob& job, int index) {
    widen_row(job, index);
    Nearest nearest;
    for (int32_t cluster = 0; cluster < job.filter.clusters; ++cluster) offer(job, cluster, nearest);
    return nearest.cluster;
  }

  /// Scores up to a tile of unsure rows again, and measures every centroid that is within a row's threshold.
  static int64_t refine(const LabelJob& job, const int32_t* indices, const float* thresholds, int count) {
    const int dims = job.rows->dims;
    pack(job, indices, count, job.tiles);
    float limits[kTileRows] = {};
    std::copy_n(thresholds, count, limits);
    Nearest nearest[kTileRows];
    int64_t measured = 0;
    int widened = -1;
    for (int first = 0; first < job.filter.clusters; first += kPanel) {
      int32_t hits[kTileRows];
      screen(job.tiles, job.filter.panels + first / kPanel * panel_values(dims), dims, limits, hits);
      for (int lane = 0; lane < count; ++lane) {
        for (int left = hits[lane]; left != 0; left &= left - 1) {
          if (std::exchange(widened, lane) != lane) widen_row(job, indices[lane]);
          offer(job, first + __builtin_ctz(left), nearest[lane]);
          ++measured;
        }
      }
    }
    for (int lane = 0; lane < count; ++lane) job.labels[indices[lane]] = nearest[lane].cluster;
    return measured;
  }

  static int64_t label(const LabelJob& job) {
    const int dims = job.rows->dims;
    const int tiles = ceil_div(job.count, kTileRows);
    pack_all(job);
    Leaders leaders[kMaxLabelRows / kTileRows];
    for (int tile = 0; tile < tiles; ++tile) {
      for (int v = 0; v < kRowVectors; ++v) {
        leaders[tile].best[v] = leaders[tile].second[v] = kInfinity - Floats{};
        leaders[tile].cluster[v] = Ints{};
      }
    }

    const int panels = ceil_div(job.filter.clusters, kPanel);
    const auto cached_panels = static_cast<int>(ceil_div(kCachedPanelValues, panel_values(dims)));
    for (int first = 0; first < panels; first += cached_panels) {
      for (int tile = 0; tile < tiles; ++tile) {
        rank(job.tiles + tile * tile_values(dims), job.filter.panels, dims, first,
             lesser(panels, first + cached_panels), leaders[tile]);
      }
    }

    const Bound bound = *job.filter.bound;
    int32_t indices[kMaxLabelRows];
    float thresholds[kMaxLabelRows];
    int unsure = 0;
    int64_t measured = 0;
    for (int index = 0; index < job.count; ++index) {
      const int tile = index / kTileRows;
      const int v = index % kTileRows / kWidth;
      const int lane = index % kWidth;
      const int32_t cluster = leaders[tile].cluster[v][lane];
      const float length = job.tiles[tile * tile_values(dims) + int64_t{dims} * kTileRows + index % kTileRows];
      const double threshold = bound.threshold(leaders[tile].best[v][lane], length, job.filter.lengths[cluster]);
      if (!(length <= kLongestRow && threshold < kFarScore)) {
        job.labels[index] = scan_all(job, index);
        measured += job.filter.clusters;
      } else if (leaders[tile].second[v][lane] > threshold) {
        job.labels[index] = cluster;
      } else {
        indices[unsure] = index;
        thresholds[unsure++] = static_cast<float>(threshold);
      }
    }
    for (int first = 0; first < unsure; first += kTileRows) {
      measured += refine(job, indices + first, thresholds + first, lesser(kTileRows, unsure - first));
    }
    return measured;
  }
};

}  // namespace flashkmeans::cpu
