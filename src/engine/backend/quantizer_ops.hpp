#pragma once

#include <cstddef>

#include "base/quantize/matrix_product.hpp"
#include "base/quantize/searches.hpp"
#include "base/quantize/steps.hpp"

namespace flashkmeans::engine {

/// The arithmetic of quantizers beyond k-means, as base/quantize defines it. The rules of `Ops` hold.
class QuantizerOps {
 public:
  virtual ~QuantizerOps() = default;

  virtual void for_each(int64_t rows, int32_t parts, const quantize::Step& step) = 0;
  virtual void multiply(const quantize::MatrixProduct<float>& product) = 0;
  virtual void multiply(const quantize::MatrixProduct<double>& product) = 0;
  virtual void extend(const quantize::BeamLevel& level) = 0;

  /// 0 if the back end has no greedy search of its own for codebooks of this shape.
  [[nodiscard]] virtual size_t greedy_scratch(const quantize::Codebooks& /*books*/) const { return 0; }
  /// Needed before `search` whenever the codebooks have changed.
  virtual void prepare(const quantize::GreedySearch& /*search*/) {}
  virtual void search(const quantize::GreedySearch& /*search*/, const RowBlock& /*rows*/,
                      const quantize::Labels& /*labels*/) {}

  /// Likewise for product codes.
  [[nodiscard]] virtual size_t product_scratch(const quantize::Codebooks& /*books*/) const { return 0; }
  virtual void prepare(const quantize::ProductSearch& /*search*/) {}
  virtual void search(const quantize::ProductSearch& /*search*/, const RowBlock& /*rows*/,
                      const quantize::ProductOutputs& /*outputs*/) {}
};

}  // namespace flashkmeans::engine
