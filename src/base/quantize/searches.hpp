// The searches for codes that back ends implement by themselves.
#pragma once

#include "base/quantize/codebooks.hpp"
#include "base/quantize/row_steps.hpp"

namespace flashkmeans::quantize {

constexpr int kMaxBeam = 256;
/// A beam search numbers the codewords of all levels through, with each level's padded to a multiple of this.
constexpr int kBeamPadding = 32;
constexpr int kMaxBeamCodewords = 1 << 16;

/// Each row's best partial codes, the best first.
struct Beams {
  float* scores = nullptr;        ///< rows x beam: the squared error, less the best one's.
  uint16_t* codewords = nullptr;  ///< rows x beam x levels.
};

/// One level of a beam search. Candidate (parent, code) scores, in float32 and from left to right,
///     own[code] + pairs[the parent's first codeword][code] + ... + pairs[its last][code] + the parent's score.
/// The `kept` least are kept; of equals, the lower parent, then the lower code.
struct BeamLevel {
  int32_t rows;
  int32_t beam;
  int32_t levels;
  int32_t level;
  int32_t parents;  ///< At level 0 there is one, with no codewords and a score of 0.
  int32_t kept;
  int32_t width;          ///< The level's padded size.
  const int32_t* starts;  ///< The number of each level's first codeword.
  const float* own;       ///< rows x width: what a codeword alone adds to the squared error. Infinite for padding.
  const float* pairs;     ///< starts[level] x width: twice the inner products with the earlier levels' codewords.
  Beams from;
  Beams to;
  Labels labels;  ///< The last level writes its best code here, in place of `to`.

  /// Writes position `index` of the code that has come `place`-th.
  FK_PORTABLE void record(int64_t row, int32_t place, int32_t index, int32_t parent, int32_t code) const {
    const int32_t codeword =
        index == level ? starts[level] + code : from.codewords[(row * beam + parent) * levels + index];
    if (level + 1 == levels) {
      labels.of(index)[row] = codeword - starts[index];
    } else {
      to.codewords[(row * beam + place) * levels + index] = static_cast<uint16_t>(codeword);
    }
  }
};

/// Greedy residual codes in one go. They are those of labelling and subtracting in float64, level after level.
struct GreedySearch {
  Codebooks books;
  Frame frame;
  void* scratch;
};

/// Product codes of a byte each in one go. They are those of labelling each slice in float64.
struct ProductSearch {
  Codebooks books;
  void* scratch;
};

struct ProductOutputs {
  uint8_t* codes = nullptr;     ///< rows x codebooks.
  Labels labels = {};           ///< Written if there are no `codes`.
  Inspection* found = nullptr;  ///< Gets the `bad_row` of unweighted rows, unless it is null.
};

}  // namespace flashkmeans::quantize
