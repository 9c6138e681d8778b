#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>

#include "flashkmeans/export.h"
#include "flashkmeans/kmeans.hpp"

namespace flashkmeans {

enum class QuantizerKind {
  product,   ///< Each codebook covers its own `dims / codebooks` adjacent columns.
  residual,  ///< Each codebook covers what the earlier ones left over: float64 rows less their nearest centroids.
};

struct QuantizerShape {
  QuantizerKind kind = QuantizerKind::product;
  int64_t dims = 0;
  int64_t codebooks = 0;
  int64_t clusters = 256;  ///< Centroids in each codebook, at most 65,536.

  [[nodiscard]] int64_t codebook_dims() const { return kind == QuantizerKind::product ? dims / codebooks : dims; }
  /// Codes are `uint8_t` up to 256 clusters, and `uint16_t` above.
  [[nodiscard]] int code_bytes() const { return clusters <= 256 ? 1 : 2; }
};

/// Turns each row into one code for each codebook, and back. Like a `Plan`, it keeps its device and memory between
/// calls, and one thread may use it at a time.
class FLASHKMEANS_API Quantizer {
 public:
  explicit Quantizer(const QuantizerShape& shape, const Resources& resources = {});
  Quantizer(Quantizer&&) noexcept;
  Quantizer& operator=(Quantizer&&) noexcept;
  ~Quantizer();

  /// Each codebook becomes what `fit` gives with these options on its columns or residuals. `start` holds one set of
  /// centroids, or one for each codebook. The metric must be `l2`, and there are no checkpoints.
  /// If it fails, the quantizer stays as it was.
  void train(const Rows& rows, const Options& options = {});
  /// The same with `fit_minibatch`.
  void train_minibatch(const Rows& rows, const Options& options = {}, const MiniBatch& method = {});

  /// Writes rows x codebooks codes to the kind of memory that holds the rows; for a `RowSource`, host memory.
  void encode(const Rows& rows, void* codes, const std::function<bool(const Progress&)>& on_progress = {});

  /// Writes rows x dims values of `type`, which is `f32` or `f64`. `codes` and `out` are both at `location`.
  void decode(const void* codes, int64_t rows, DType type, void* out, Location location = Location::host);

  [[nodiscard]] const QuantizerShape& shape() const;
  /// codebooks x clusters x codebook_dims, in host memory. Empty before training.
  [[nodiscard]] std::span<const double> centroids() const;
  /// Takes the place of training.
  void set_centroids(std::span<const double> centroids);
  void set_stream(void* stream);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace flashkmeans
