// The steps that take rows to codes and back. steps.hpp says how they are run.
#pragma once

#include "base/quantize/codebooks.hpp"

namespace flashkmeans::quantize {

/// It starts as zeros. Magnitudes are float64 bits, which order as the values do.
struct Inspection {
  uint64_t bad_row;  ///< The complement of the first row with an invalid value or weight; 0 if there is none.
  uint64_t largest_value;
  uint64_t largest_weight;
  uint64_t fingerprint;  ///< Not from `Inspect`.
};

struct Inspect {
  static constexpr bool kTakesWarp = true;
  RowBlock rows;
  Inspection* found;
  bool finds_largest;

  template <class Lanes>
  FK_PORTABLE void operator()(int64_t row, int32_t /*part*/, Lanes lanes) const {
    double largest = 0;
    with_row(rows, row, [&](const auto* values) {
      largest = lanes.largest_magnitude(rows.dims, [&](int j) { return to_double(values[j]); });
    });
    if (!lanes.leads()) return;
    const double weight = rows.weights != nullptr ? rows.weights[row] : 1;
    if (!is_valid_value(largest) || !is_valid_weight(weight))
      lanes.raise(&found->bad_row, ~static_cast<uint64_t>(rows.first_row + row));
    if (!finds_largest) return;
    lanes.raise(&found->largest_value, bits_as<uint64_t>(largest));
    lanes.raise(&found->largest_weight, bits_as<uint64_t>(fabs(weight)));
  }
};

/// out = the rows in float64, less their codewords of the codebooks [first, end) in turn. `out` may be the rows.
struct Subtract {
  static constexpr bool kTakesWarp = true;
  RowBlock rows;
  Codebooks books;
  int32_t first;
  int32_t end;
  Labels labels;
  double* out;

  template <class Lanes>
  FK_PORTABLE void operator()(int64_t row, int32_t /*part*/, Lanes lanes) const {
    double* rest = out + row * rows.dims;
    const bool starts_whole = first < end && books.width == books.dims;
    const double* whole = starts_whole ? books.codeword(first, labels.of(first)[row]) : nullptr;
    with_row(rows, row, [&](const auto* values) {
      if (starts_whole) return lanes.each(rows.dims, [&](int j) { rest[j] = to_double(values[j]) - whole[j]; });
      lanes.each(rows.dims, [&](int j) { rest[j] = to_double(values[j]); });
    });
    lanes.meet();
    for (int32_t book = starts_whole ? first + 1 : first; book < end; ++book) {
      const double* codeword = books.codeword(book, labels.of(book)[row]);
      double* slice = rest + books.first_column(book);
      lanes.each(books.width, [&](int j) { slice[j] -= codeword[j]; });
    }
  }
};

/// Rounds rows to float32 in a frame. Far outliers are drawn in, so that every score stays finite.
struct Narrow {
  static constexpr bool kTakesWarp = true;
  RowBlock rows;
  Frame frame;
  float* out;

  template <class Lanes>
  FK_PORTABLE void operator()(int64_t row, int32_t /*part*/, Lanes lanes) const {
    float* narrow = out + row * rows.dims;
    with_row(rows, row, [&](const auto* values) {
      lanes.each(rows.dims, [&](int j) {
        const double value = (to_double(values[j]) - frame.centre[j]) * frame.scale;
        narrow[j] = static_cast<float>(value < 0x1p40 ? greater(value, -0x1p40) : 0x1p40);
      });
    });
  }
};

/// Turns labels into rows x codebooks codes. A part is a codebook.
struct Pack {
  Labels labels;
  int32_t books;
  int32_t code_bytes;
  void* codes;

  template <class Lanes>
  FK_PORTABLE void operator()(int64_t row, int32_t book, Lanes /*lanes*/) const {
    const int32_t label = labels.of(book)[row];
    if (code_bytes == 1) {
      static_cast<uint8_t*>(codes)[row * books + book] = static_cast<uint8_t>(label);
    } else {
      static_cast<uint16_t*>(codes)[row * books + book] = static_cast<uint16_t>(label);
    }
  }
};

/// It starts as zeros.
struct BadCodes {
  uint64_t code;   ///< A code that names no codeword, plus its codebook times 2^16.
  uint64_t label;  ///< The bits of a label that names no coarse centroid.
};

/// A column is the sum, in order, of `base`, the codewords that cover it and the coarse centroid. A part is a column.
struct Decode {
  Codebooks books;
  const void* codes;  ///< rows x `books.count`.
  int32_t code_bytes;
  const double* base;  ///< May be null.
  Codebooks coarse;    ///< One codebook, or none.
  const int32_t* labels;
  bool as_float;
  void* out;
  BadCodes* bad;

  template <class Lanes>
  FK_PORTABLE void operator()(int64_t row, int32_t column, Lanes lanes) const {
    const int64_t at = row * books.dims + column;
    const int32_t first = column / books.width;
    const int32_t end = books.width == books.dims ? books.count : lesser(first + 1, books.count);
    double sum = base != nullptr ? base[at] : 0;
    for (int32_t book = first; book < end; ++book) {
      const int64_t index = row * books.count + book;
      const int32_t code =
          code_bytes == 1 ? static_cast<const uint8_t*>(codes)[index] : static_cast<const uint16_t*>(codes)[index];
      if (code >= books.size(book)) return lanes.raise(&bad->code, static_cast<uint64_t>(book) << 16 | code);
      sum += books.codeword(book, code)[column - first * books.width];
    }
    if (coarse.count > 0) {
      const int32_t label = labels[row];
      if (label < 0 || label >= coarse.clusters) return lanes.raise(&bad->label, static_cast<uint32_t>(label));
      sum += coarse.codeword(0, label)[column];
    }
    if (as_float) {
      static_cast<float*>(out)[at] = static_cast<float>(sum);
    } else {
      static_cast<double*>(out)[at] = sum;
    }
  }
};

}  // namespace flashkmeans::quantize
