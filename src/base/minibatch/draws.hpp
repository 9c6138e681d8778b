// Which rows training visits, and how they come into its float32 frame.
#pragma once

#include "base/element.hpp"
#include "base/minibatch/vectors.hpp"
#include "base/random.hpp"

namespace flashkmeans::minibatch {

/// A seeded sequence of rows: epochs of shuffled runs, or with `strata` one row from each of so many equal parts.
struct Draws {
  RandomStream random;
  int64_t rows = 0;
  int64_t run_rows = 1;  ///< A power of two.
  int64_t strata = 0;

  [[nodiscard]] FK_PORTABLE int64_t row(int64_t draw) const {
    if (strata > 0) {
      const auto bound = [&](int64_t part) { return rows / strata * part + rows % strata * part / strata; };
      return bound(draw) + static_cast<int64_t>(random.bits(draw) % (bound(draw + 1) - bound(draw)));
    }
    const int64_t runs = ceil_div(rows, run_rows);
    const int64_t run = draw / run_rows;
    const RandomStream epoch = random.fork(run / runs);
    const auto shift = static_cast<int64_t>(epoch.key % rows);
    return (shuffled(run % runs, runs, epoch) * run_rows + (draw & (run_rows - 1)) + shift) % rows;
  }

  /// How many draws from this one on are consecutive rows, if it is `first_row`.
  [[nodiscard]] int64_t consecutive(int64_t draw, int64_t first_row) const {
    return strata > 0 ? 1 : lesser(run_rows - draw % run_rows, rows - first_row);
  }

 private:
  /// A Feistel network, applied again until the result is below `count`.
  FK_PORTABLE static int64_t shuffled(uint64_t index, uint64_t count, RandomStream keys) {
    const int half = ceil_div(bit_length(count - 1), 2);
    const uint64_t mask = (uint64_t{1} << half) - 1;
    do {
      for (uint64_t round = 0; round < 4; ++round) {
        const uint64_t low = index & mask;
        index = low << half | (((index >> half) ^ keys.bits(4 * low + round)) & mask);
      }
    } while (index >= count);
    return static_cast<int64_t>(index);
  }
};

struct NumberDraws {
  Draws draws;
  int64_t first;
  int64_t* numbers;

  FK_PORTABLE void operator()(int64_t index) const { numbers[index] = draws.row(first + index); }
};

/// Training sees (value - origin) * scale, which is a power of two.
struct Frame {
  static constexpr double kLargest = 0x1p50;  ///< Squared distances then fit in float32.
  const double* origin = nullptr;
  double scale = 1;
  double unit = 1;  ///< Its inverse.

  [[nodiscard]] FK_PORTABLE float operator()(double value, int dim) const {
    return static_cast<float>(lesser(greater((value - origin[dim]) * scale, -kLargest), double{kLargest}));
  }
};

/// Stored values in device memory: all of this member's rows, or just the drawn ones in order.
struct StoredColumn {
  const void* data = nullptr;
  DType type = DType::f64;
  int64_t row_stride = 0;
  bool only_drawn = false;
};

/// This member's part of some draws. Rows of other members, and invalid ones, read as zeros without weight.
struct DrawnRows {
  StoredColumn values;
  StoredColumn weights;  ///< Without data, every weight is 1.
  const int64_t* numbers;
  int64_t first_row;
  int64_t rows;
  int32_t dims;
  bool unit;
  bool weighs_by_length;  ///< Under the dot metric a row pulls as its direction does, times its length.
  double* invalid;        ///< Becomes 1.

  /// Calls `visit(load, weight)`, where `load(quad, double (&)[4])` gives four values.
  template <class Lanes, class Visitor>
  FK_PORTABLE void with_row(int64_t index, Lanes lanes, Visitor visit) const {
    const int64_t row = numbers[index] - first_row;
    if (row < 0 || row >= rows) return visit_absent(visit);
    double weight = 1;
    if (weights.data != nullptr)
      with_stored(weights, weights.only_drawn ? index : row, [&](const auto* stored) { weight = to_double(*stored); });
    with_stored(values, values.only_drawn ? index : row, [&](const auto* stored) {
      double divisor = 1;
      const auto load = [&](int quad, double (&out)[4]) {
        load_quad(stored, quad, out);
        if (divisor == 1) return;
        for (double& value : out) value /= divisor;
      };
      const auto over_values = [&](auto term) {
        return lanes.sum(quads_for(dims), [&](int quad) {
          double v[4];
          load(quad, v);
          return (term(v[0]) + term(v[1])) + (term(v[2]) + term(v[3]));
        });
      };
      if (!is_valid_weight(weight) || over_values([](double value) { return is_valid_value(value) ? 0 : 1; }) > 0) {
        if (lanes.leads()) *invalid = 1;
        return visit_absent(visit);
      }
      if (unit) {
        divisor = unit_divisor([&](double factor) {
          return over_values([=](double value) { return (value * factor) * (value * factor); });
        });
        if (weighs_by_length) weight *= over_values([](double value) { return value != 0 ? 1 : 0; }) > 0 ? divisor : 0;
      }
      visit(load, weight, true);
    });
  }

 private:
  template <class Visitor>
  FK_PORTABLE static void visit_absent(Visitor visit) {
    visit([](int /*quad*/, double (&out)[4]) { out[0] = out[1] = out[2] = out[3] = 0; }, 0.0, false);
  }

  template <class Visitor>
  FK_PORTABLE static void with_stored(const StoredColumn& column, int64_t row, Visitor visit) {
    const int64_t first = row * column.row_stride;
    switch (column.type) {
      case DType::u8: return visit(static_cast<const uint8_t*>(column.data) + first);
      case DType::i8: return visit(static_cast<const int8_t*>(column.data) + first);
      case DType::f16: return visit(static_cast<const Half*>(column.data) + first);
      case DType::bf16: return visit(static_cast<const BFloat16*>(column.data) + first);
      case DType::f32: return visit(static_cast<const float*>(column.data) + first);
      case DType::f64: return visit(static_cast<const double*>(column.data) + first);
    }
  }

  template <class T>
  FK_PORTABLE void load_quad(const T* row, int quad, double (&out)[4]) const {
    struct alignas(lesser<size_t>(16, 4 * sizeof(T))) Four {
      T at[4];
    } four = {};
    row += 4 * quad;
    if (4 * quad + 4 <= dims && reinterpret_cast<uintptr_t>(row) % alignof(Four) == 0) {
      memcpy(&four, __builtin_assume_aligned(row, alignof(Four)), sizeof(Four));
    } else {
      for (int i = 0; i < 4; ++i) {
        if (4 * quad + i < dims) four.at[i] = row[i];
      }
    }
    for (int i = 0; i < 4; ++i) out[i] = to_double(four.at[i]);
  }
};

/// Writes rows in float64, for the host to choose the frame by.
struct DrawPilot {
  DrawnRows rows;
  double* out;

  template <class Lanes>
  FK_PORTABLE void operator()(int64_t index, Lanes lanes) const {
    const int32_t quads = quads_for(rows.dims);
    rows.with_row(index, lanes, [&](auto load, double /*weight*/, bool /*present*/) {
      lanes.each(quads, [&](int quad) {
        double v[4];
        load(quad, v);
        for (int i = 0; i < 4; ++i) out[(index * quads + quad) * 4 + i] = v[i];
      });
    });
  }
};

/// Writes rows in the frame, and their codes if `codes` has room.
struct DrawBatch {
  DrawnRows rows;
  Frame frame;
  Quad* vectors;
  double* weights;
  Codes codes;

  template <class Lanes>
  FK_PORTABLE void operator()(int64_t index, Lanes lanes) const {
    const int32_t quads = quads_for(rows.dims);
    Quad* vector = vectors + index * quads;
    rows.with_row(index, lanes, [&](auto load, double weight, bool present) {
      lanes.each(quads, [&](int quad) {
        double v[4];
        load(quad, v);
        const int dim = 4 * quad;
        vector[quad] =
            present ? Quad{frame(v[0], dim), frame(v[1], dim + 1), frame(v[2], dim + 2), frame(v[3], dim + 3)} : Quad{};
      });
      if (lanes.leads()) weights[index] = weight;
    });
    if (codes.words != nullptr) encode(lanes, quads, [&](int quad) { return vector[quad]; }, codes.from(index, quads));
  }
};

struct ImportCentroids {
  const double* centroids;
  int32_t dims;
  Frame frame;
  float* vectors;
  double* invalid;

  FK_PORTABLE void operator()(int64_t index) const {
    const int32_t depth = 4 * quads_for(dims);
    const auto dim = static_cast<int>(index % depth);
    const double value = dim < dims ? centroids[index / depth * dims + dim] : 0;
    if (!is_valid_value(value)) *invalid = 1;
    vectors[index] = is_valid_value(value) ? frame(value, dim) : 0;
  }
};

struct ExportCentroids {
  const float* vectors;
  int32_t dims;
  Frame frame;
  double* centroids;

  FK_PORTABLE void operator()(int64_t index) const {
    const auto dim = static_cast<int>(index % dims);
    const double value = frame.origin[dim] + vectors[index / dims * 4 * quads_for(dims) + dim] * frame.unit;
    centroids[index] = lesser(greater(value, -kLargestValue), double{kLargestValue});
  }
};

}  // namespace flashkmeans::minibatch
