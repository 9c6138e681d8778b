#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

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

/// All that is needed to continue a quantizer's training, on any hardware and any number of ranks.
struct QuantizerCheckpoint {
  uint64_t fingerprint = 0;  ///< Of the rows, the weights, the quantizer and the options.
  int codebooks = 0;         ///< Finished.
  int rounds = 0;            ///< Of refitting, finished.
  std::vector<double> centroids;
  std::vector<double> rotation;
  Checkpoint fit;  ///< Of the codebook that is under way.
};

enum class QuantizerStep { rotation, codebook, refit };

/// What a quantizer's training has beyond the options of `fit`.
struct QuantizerTraining {
  std::optional<MiniBatch> minibatch = {};  ///< Makes each codebook with `fit_minibatch`.
  bool rotate = false;                      ///< Learns an orthogonal rotation first (OPQ). For a product quantizer.
  int refine = 0;                           ///< Rounds of encoding the rows, then refitting all codebooks together.
  double balance =
      0;  ///< From 1 up: a size limit for each codebook's codes, as in `SizeLimit`. Without beam or refine.

  /// Says what the `Progress` that follows is about. `index` counts from 0.
  std::function<void(QuantizerStep step, int index, int count)> on_step = {};
  /// Called once `Options::checkpoint_seconds` have passed, when training has finished, and before a cancelled call
  /// ends.
  std::function<void(const QuantizerCheckpoint&)> on_checkpoint = {};
  const QuantizerCheckpoint* resume = nullptr;
};

/// A call gives a code to at most `ratio` times the mean share of its rows, or of `rows` if those are more. So the
/// training rows keep their limit, and a few new rows get their nearest codes.
struct CodeBalance {
  double ratio = 0;  ///< 0: no limit.
  int64_t rows = 0;
};

struct QuantizerStats {
  double error = 0;             ///< The mean squared distance of a row from its decoded code.
  std::vector<int64_t> counts;  ///< codebooks x clusters: the rows that use each code.
};

/// Where codes go. Each output is optional. Buffers are in the kind of memory that holds the rows; for a `RowSource`,
/// host memory.
struct CodeOutputs {
  void* codes = nullptr;      ///< rows x codebooks.
  int32_t* labels = nullptr;  ///< Each row's nearest coarse centroid, if the quantizer has those.
  /// Takes the place of both. It gets runs of rows in order, in host memory, on the calling thread.
  std::function<void(int64_t first, std::span<const std::byte> codes, std::span<const int32_t> labels)> write = {};
  /// With a communicator and `rows_are_local` they cover all ranks, which must then all ask for them.
  QuantizerStats* stats = nullptr;
};

struct Codes {
  const void* codes = nullptr;      ///< rows x levels.
  const int32_t* labels = nullptr;  ///< Needed if the quantizer has coarse centroids.
  int64_t rows = 0;
  int64_t levels = 0;  ///< A residual quantizer can decode from its first few codebooks. 0: all.
  Location location = Location::host;
};

/// Turns each row into one code for each codebook, and back. It keeps its device and its encoding memory between
/// calls, and one thread may use it at a time. With a communicator, ranks train together, and each encodes the rows
/// that it is given.
class FLASHKMEANS_API Quantizer {
 public:
  explicit Quantizer(const QuantizerShape& shape, const Resources& resources = {});
  Quantizer(Quantizer&&) noexcept;
  Quantizer& operator=(Quantizer&&) noexcept;
  ~Quantizer();

  /// Each codebook becomes what `fit` gives with these options on its columns or residuals. `start` holds one set of
  /// centroids, or one for each codebook. The metric must be `l2`. Checkpoints need `train_with`.
  /// If it fails, the quantizer stays as it was.
  void train(const Rows& rows, const Options& options = {});
  /// The same with `fit_minibatch`.
  void train_minibatch(const Rows& rows, const Options& options = {}, const MiniBatch& method = {});
  void train_with(const Rows& rows, const Options& options, const QuantizerTraining& training);

  /// Writes rows x codebooks codes to the kind of memory that holds the rows; for a `RowSource`, host memory.
  void encode(const Rows& rows, void* codes, const std::function<bool(const Progress&)>& on_progress = {});
  void encode_to(const Rows& rows, const CodeOutputs& outputs,
                 const std::function<bool(const Progress&)>& on_progress = {});

  /// Writes rows x dims values of `type`, which is `f32` or `f64`. `codes` and `out` are both at `location`.
  void decode(const void* codes, int64_t rows, DType type, void* out, Location location = Location::host);
  void decode_from(const Codes& codes, DType type, void* out);

  [[nodiscard]] const QuantizerShape& shape() const;
  /// codebooks x clusters x codebook_dims, in host memory. Empty before training.
  [[nodiscard]] std::span<const double> centroids() const;
  /// Takes the place of training.
  void set_centroids(std::span<const double> centroids);

  /// Gives each level of a residual quantizer its own number of centroids, at most `clusters`, and discards the
  /// codebooks. In `centroids`, a smaller codebook is padded with zeros.
  void set_sizes(std::span<const int64_t> sizes);
  /// The partial codes that a residual quantizer keeps at each level, from 1 to 256. 1, the default, is greedy.
  void set_beam(int beam);
  /// Any number of centroids of `dims` values. The codebooks then cover what the nearest of them leaves of a row.
  void set_coarse_centroids(std::span<const double> centroids);
  /// dims x dims, or empty. The codebooks cover a row, less its coarse centroid, times this matrix.
  [[nodiscard]] std::span<const double> rotation() const;
  void set_rotation(std::span<const double> rotation);
  /// Training sets it. With a communicator and `rows_are_local` it holds for all ranks' rows, so all must encode.
  [[nodiscard]] CodeBalance balance() const;
  void set_balance(const CodeBalance& balance);

  void set_stream(void* stream);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace flashkmeans
