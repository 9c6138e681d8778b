// The steps that sum over rows. The sums are integers, so their order does not matter.
#pragma once

#include "base/exact_sum.hpp"
#include "base/quantize/codebooks.hpp"

namespace flashkmeans::quantize {

/// Rounds weights, and values times weights, to whole numbers that all rows together cannot overflow.
struct Units {
  double per_weight = 1;  ///< A weight times this, rounded, is the row's mass.
  double per_value = 1;   ///< Brings every value below 1.

  FK_PORTABLE static int64_t whole(double value) { return take_digit(value, 0x1.8p52); }
  [[nodiscard]] FK_PORTABLE int64_t mass(const double* weights, int64_t row) const {
    return whole(weights != nullptr ? weights[row] * per_weight : per_weight);
  }
};

/// Each row's squared length, times its weight.
struct MeasureErrors {
  static constexpr bool kTakesWarp = true;
  const double* residuals;
  int32_t dims;
  const double* weights;
  double* errors;

  template <class Lanes>
  FK_PORTABLE void operator()(int64_t row, int32_t /*part*/, Lanes lanes) const {
    const double* values = residuals + row * dims;
    const double error = lanes.sum_of_squares(dims, [&](int j) { return values[j]; });
    if (lanes.leads()) errors[row] = weights != nullptr ? weights[row] * error : error;
  }
};

struct AddErrors {
  static constexpr bool kAdds = true;
  static constexpr int kSums = 32;  ///< So that the threads of a warp do not wait for each other.
  const double* errors;
  WideSum* sums;

  template <class Lanes>
  FK_PORTABLE void operator()(int64_t row, int32_t /*part*/, Lanes lanes) const {
    uint32_t digits[WideSum::kDigits];
    int64_t* limbs = sums[row % kSums].limbs + WideSum::split(errors[row], digits);
    for (int i = 0; i < WideSum::kDigits; ++i) lanes.add(limbs + i, digits[i]);
  }
};

/// The mass of each codeword's rows. A part is a codebook.
struct CountUses {
  static constexpr bool kAdds = true;
  Codebooks books;
  Labels labels;
  const double* weights;
  Units units;
  int64_t* masses;

  template <class Lanes>
  FK_PORTABLE void operator()(int64_t row, int32_t book, Lanes lanes) const {
    lanes.add(masses + books.starts[book] + labels.of(book)[row], units.mass(weights, row));
  }
};

/// The mass of the rows that use each pair of codewords. A part is the first one's codebook.
struct CountPairs {
  static constexpr bool kAdds = true;
  Codebooks books;
  Labels labels;
  const double* weights;
  Units units;
  int64_t* pairs;  ///< codewords x codewords.

  template <class Lanes>
  FK_PORTABLE void operator()(int64_t row, int32_t book, Lanes lanes) const {
    const int64_t mass = units.mass(weights, row);
    int64_t* own = pairs + int64_t{books.starts[book] + labels.of(book)[row]} * books.starts[books.count];
    for (int32_t other = 0; other < books.count; ++other)
      lanes.add(own + books.starts[other] + labels.of(other)[row], mass);
  }
};

/// Adds each row, times its mass, to the sum of each of its codewords. A part is a codebook.
struct SumByCode {
  static constexpr bool kTakesWarp = true;
  static constexpr bool kAdds = true;
  RowBlock rows;
  Codebooks books;
  Labels labels;
  Units units;
  int32_t span;   ///< All columns, or only the codebook's own.
  int64_t* sums;  ///< codewords x span.

  template <class Lanes>
  FK_PORTABLE void operator()(int64_t row, int32_t book, Lanes lanes) const {
    const auto mass = static_cast<double>(units.mass(rows.weights, row));
    const double per_value = units.per_value;
    const int32_t first = span == rows.dims ? 0 : books.first_column(book);
    int64_t* sum = sums + int64_t{books.starts[book] + labels.of(book)[row]} * span;
    with_row(rows, row, [&](const auto* values) {
      lanes.each(span,
                 [&](int j) { lanes.add(sum + j, Units::whole(to_double(values[first + j]) * per_value * mass)); });
    });
  }
};

/// Turns a codeword's row of `pairs` and of `sums`, in place, into the float64 terms of
///     its move = its rows' mean residual - the mean move of their other codewords.
/// A row is a code, and a part is a codebook.
struct NormaliseEquations {
  static constexpr bool kTakesWarp = true;
  Codebooks books;
  int32_t frozen;  ///< So many leading codewords of each codebook stay.
  Units units;
  int64_t* pairs;
  int64_t* sums;

  template <class Lanes>
  FK_PORTABLE void operator()(int64_t code, int32_t book, Lanes lanes) const {
    if (code >= books.size(book)) return;
    const int32_t codewords = books.starts[books.count];
    const int64_t own = books.starts[book] + code;
    int64_t* shares = pairs + own * codewords;
    int64_t* sum = sums + own * books.dims;
    const int64_t mass = shares[own];
    lanes.meet();
    const double factor = mass == 0 || code < frozen ? 0 : 1 / static_cast<double>(mass);
    const double per_value = units.per_value;
    lanes.each(codewords,
               [&](int j) { shares[j] = bits_as<int64_t>(j == own ? 0 : -static_cast<double>(shares[j]) * factor); });
    lanes.each(books.dims, [&](int j) { sum[j] = bits_as<int64_t>(static_cast<double>(sum[j]) * factor / per_value); });
  }
};

}  // namespace flashkmeans::quantize
