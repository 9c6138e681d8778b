#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "flashkmeans/quantizers.hpp"

namespace flashkmeans::quantize {

/// Throws `ErrorCode::invalid_argument`.
void require(bool condition, const std::string& message);

/// All that a quantizer is, in host memory. The setters refuse what is wrong, and then change nothing.
struct Model {
  explicit Model(const QuantizerShape& given);

  void set_sizes(std::span<const int64_t> given);
  void set_beam(int given);
  void set_balance(const CodeBalance& given);
  void set_centroids(std::span<const double> given);
  void set_rotation(std::span<const double> given);
  void set_coarse(std::span<const double> given);

  [[nodiscard]] bool is_residual() const { return shape.kind == QuantizerKind::residual; }
  [[nodiscard]] int32_t dims() const { return static_cast<int32_t>(shape.dims); }
  [[nodiscard]] int32_t books() const { return static_cast<int32_t>(shape.codebooks); }
  [[nodiscard]] int32_t width() const { return static_cast<int32_t>(shape.codebook_dims()); }
  [[nodiscard]] int64_t book_values() const { return shape.clusters * width(); }
  [[nodiscard]] int64_t values() const { return books() * book_values(); }
  [[nodiscard]] int32_t coarse_clusters() const { return static_cast<int32_t>(std::ssize(*coarse) / dims()); }
  /// Whether the codebooks cover something other than the rows themselves.
  [[nodiscard]] bool transforms() const { return !coarse->empty() || !rotation.empty(); }
  /// With one level, the greedy code is the best.
  [[nodiscard]] bool uses_beam() const { return beam > 1 && books() > 1; }
  /// Running totals of the sizes, from 0, with each rounded up to a multiple of `padding`.
  [[nodiscard]] std::vector<int32_t> starts(int32_t padding = 1) const;
  [[nodiscard]] std::span<const double> codebook(int32_t book) const {
    return std::span(centroids).subspan(book * book_values(), int64_t{sizes[book]} * width());
  }

  QuantizerShape shape;
  std::vector<int32_t> sizes;
  int beam = 1;
  CodeBalance balance;
  std::vector<double> centroids;
  std::vector<double> rotation;
  /// Never null. They can be many, and training copies the model.
  std::shared_ptr<const std::vector<double>> coarse = std::make_shared<std::vector<double>>();
};

double largest_magnitude(std::span<const double> values);

}  // namespace flashkmeans::quantize
