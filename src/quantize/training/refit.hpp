// Two ways to refit codebooks to fixed codes. Both are used alike: `reset`, `add` for each block, then `apply`,
// which returns the mass of each codeword's rows.
#pragma once

#include "quantize/training/polar_factor.hpp"

namespace flashkmeans::quantize {

struct RefitRule {
  int32_t frozen = 0;    ///< So many leading codewords of each codebook stay.
  bool rotates = false;  ///< Whether the rotation is refitted too.
  double momentum = 0;   ///< The share of its last turn that the rotation repeats. Checkpoints do not keep that turn.
};

struct EncodedBlock {
  RowBlock covered;
  RowBlock residuals;
  Codebooks books;
  Labels labels;
};

/// Least squares for all levels of a residual quantizer together. The unknowns are the codewords' moves, so that what
/// the codes leave open, such as a shift from one level to another, stays as it is. The matrix counts pairs of codes.
class JointRefit {
 public:
  JointRefit(Carver& carver, const Call& call, const Model& model, const RefitRule& rule);

  void reset(const Call& call) const;
  void add(const Call& call, const EncodedBlock& block, const Units& units) const;
  std::vector<int64_t> apply(Call& call, const Codebooks& books, const Units& units, Model& model) const;

 private:
  RefitRule rule_;
  int64_t codewords_;
  int64_t dims_;
  int64_t* masses_;
  int64_t* pairs_;
  int64_t* sums_;
  double* moves_;
  double* level_moves_;
};

/// Moves a product quantizer's codewords to the means of their rows, after turning the rows towards their codewords.
class ProductRefit {
 public:
  ProductRefit(Carver& carver, const Call& call, const Model& model, const RefitRule& rule);

  void reset(const Call& call) const;
  void add(const Call& call, const EncodedBlock& block, const Units& units) const;
  std::vector<int64_t> apply(Call& call, const Codebooks& books, const Units& units, Model& model);

 private:
  [[nodiscard]] std::vector<double> best_turn(const Call& call, const Model& model, const std::vector<double>& means,
                                              const std::vector<int64_t>& masses) const;

  RefitRule rule_;
  int64_t codewords_;
  int32_t span_;
  int64_t* masses_;
  int64_t* sums_;
  PolarFactor polar_;
  std::vector<double> turn_;
};

}  // namespace flashkmeans::quantize
