#include "flashkmeans/quantizers.hpp"

#include <algorithm>
#include <cstring>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "api/derived_rows.hpp"
#include "api/quantizer_scratch.hpp"
#include "base/quantizer_steps.hpp"
#include "engine/errors.hpp"

namespace flashkmeans {
namespace {

using api::Scratch;
using std::to_string;

constexpr int64_t kMaxClusters = 65536;
constexpr int64_t kMaxDims = 65536;
constexpr int64_t kMaxCodebooks = 65536;

void require(bool condition, const std::string& message) {
  if (!condition) throw Error(ErrorCode::invalid_argument, message);
}

void require_range(const char* name, int64_t value, int64_t most) {
  require(value >= 1 && value <= most,
          std::string(name) + " is " + to_string(value) + ", but a quantizer needs 1 to " + to_string(most));
}

QuantizerShape checked(const QuantizerShape& shape) {
  require(shape.kind == QuantizerKind::product || shape.kind == QuantizerKind::residual, "unknown kind of quantizer");
  require_range("dims", shape.dims, kMaxDims);
  require_range("codebooks", shape.codebooks, kMaxCodebooks);
  require_range("clusters", shape.clusters, kMaxClusters);
  require(shape.kind == QuantizerKind::residual || shape.dims % shape.codebooks == 0,
          to_string(shape.dims) + " columns cannot be cut into " + to_string(shape.codebooks) + " equal slices");
  return shape;
}

constexpr int64_t kMostScratchBytes = 128 << 20;

/// The quantizer's own share of a budget. The plan gets the rest.
int64_t scratch_bytes(int64_t budget) {
  return budget > 0 ? std::min(kMostScratchBytes, budget / 4) : kMostScratchBytes;
}

/// What the plan lacks of its share, in terms of the stated budget.
engine::Shortfall with_scratch(engine::Shortfall share, int64_t stated) {
  if (share.needed == 0 || stated == 0) return share;
  return {stated, share.needed + std::min(kMostScratchBytes, ceil_div<int64_t>(share.needed, 3))};
}

Resources for_plan(Resources resources) {
  require(resources.communicator == nullptr, "a quantizer runs on one rank, and takes no communicator");
  for (int64_t* budget : {&resources.device_memory, &resources.host_memory}) {
    if (*budget > 0) *budget -= scratch_bytes(*budget);
  }
  return resources;
}

int64_t stride_of(const MatrixView& view) { return view.row_stride != 0 ? view.row_stride : view.dims; }

/// The rows as `api::fetch_rows` needs them.
Rows resolved(Rows rows, int64_t dims) {
  if (const RowSource* source = rows.source) {
    const std::optional<MatrixView> in_memory = source->view();
    if (in_memory && in_memory->location == Location::host) {
      rows = *in_memory;
    } else {
      rows.view = {.type = source->type(), .rows = source->rows(), .dims = source->dims()};
    }
  }
  MatrixView& view = rows.view;
  view.row_stride = stride_of(view);
  require(view.rows == 0 || (view.rows > 0 && rows.given()), "no rows were given");
  require(view.problems == 1 && view.row_offsets.empty(), "a quantizer takes one matrix, not a batch");
  require(view.dims == dims,
          "the rows have " + to_string(view.dims) + " columns, and the quantizer " + to_string(dims));
  require(view.row_stride >= dims, "row_stride is less than dims");
  return rows;
}

SubtractCentroids subtraction(const MatrixView& rows, const double* centroids, const int32_t* labels, double* out) {
  return {rows.data, rows.type, rows.row_stride, static_cast<int32_t>(rows.dims), centroids, labels, out};
}

MatrixView dense(const double* values, int64_t rows, int64_t dims, Location location) {
  return {.data = values, .type = DType::f64, .rows = rows, .dims = dims, .location = location, .row_stride = dims};
}

/// How each codebook is made.
struct Training : Options {
  std::optional<MiniBatch> minibatch;

  const Result& fit(Plan& plan, const Rows& rows, const Outputs& outputs) const {
    return minibatch ? plan.fit_minibatch(rows, *this, *minibatch, outputs) : plan.fit(rows, *this, outputs);
  }
  MemoryPlan memory_plan(Plan& plan, const Rows& rows) const {
    return minibatch ? plan.minibatch_memory_plan(rows, *this, *minibatch) : plan.memory_plan(rows, *this);
  }
};

class NoLabels final : public RowSink {
  void write(int64_t /*first*/, std::span<const int32_t> /*labels*/, std::span<const double> /*distances*/) override {}
};

}  // namespace

struct Quantizer::State {
  State(const QuantizerShape& given_shape, const Resources& given_resources)
      : shape(checked(given_shape)), resources(given_resources), plan(for_plan(given_resources)) {}

  [[nodiscard]] int64_t codebook_size() const { return shape.clusters * shape.codebook_dims(); }

  Scratch& scratch_beside(const void* memory, Location location) {
    std::optional<int> gpu;
    if (location == Location::device) {
      gpu = gpu::gpu_holding(memory);
      require(gpu.has_value(), "the memory is said to be on a device, but no GPU holds it");
    }
    if (!scratch || scratch->gpu() != gpu) scratch.emplace(gpu, resources);
    return *scratch;
  }

  [[nodiscard]] int64_t scratch_budget(Location location) const {
    return scratch_bytes(location == Location::device ? resources.device_memory : resources.host_memory);
  }

  static const double* upload(Scratch& near, std::span<const double> values) {
    if (!near.gpu()) return values.data();
    auto* copy = near.reserve<double>(Scratch::centroids, std::ssize(values));
    near.copy(copy, values.data(), std::ssize(values));
    return copy;
  }

  /// The column slices as a batch, with no copy.
  [[nodiscard]] MatrixView slices(MatrixView rows) const {
    rows.dims = shape.codebook_dims();
    rows.problems = shape.codebooks;
    rows.problem_stride = rows.dims;
    return rows;
  }

  /// Appends one codebook to `trained`. Without `labels`, they are not wanted.
  void fit_next(const Rows& rows, Training options, int32_t* labels, std::vector<double>& trained) {
    MatrixView& start = options.start;
    if (start.problems > 1) {
      const int64_t stride = start.problem_stride != 0 ? start.problem_stride : start.rows * stride_of(start);
      start = api::advanced(start, std::ssize(trained) / codebook_size() * stride);
      start.problems = 1;
    }
    NoLabels no_labels;
    Outputs outputs{.sink = &no_labels};
    if (labels != nullptr) {
      outputs = {.location = rows.view.location, .labels = labels};
      options.relabel = true;
    }
    const std::vector<double>& codebook = options.fit(plan, rows, outputs).centroids;
    trained.insert(trained.end(), codebook.begin(), codebook.end());
  }

  std::vector<double> train_product(const Rows& rows, const Training& options) {
    const MatrixView& view = rows.view;
    // A batch would need a copy of the weights for each slice.
    if (rows.source == nullptr && !options.weights.given() && view.rows <= kMaxBlockRows / shape.codebooks) {
      try {
        return train_slices_together(view, options);
      } catch (const Error& error) {
        // One slice at a time needs less, and can be streamed.
        if (error.code() != ErrorCode::out_of_memory) throw;
      }
    }
    std::vector<double> trained;
    const int64_t width = shape.codebook_dims();
    for (int64_t column = 0; column < shape.dims; column += width) {
      const api::DerivedRows read_slice(rows, width, view.type, [&](const MatrixView& piece, int64_t, void* out) {
        const int64_t bytes = width * size_of(piece.type);
        for (int64_t row = 0; row < piece.rows; ++row) {
          std::memcpy(static_cast<std::byte*>(out) + row * bytes,
                      api::advanced(piece, row * piece.row_stride + column).data, bytes);
        }
      });
      Rows slice = read_slice;
      if (rows.source == nullptr) {
        slice = api::advanced(view, column);
        slice.view.dims = width;
      }
      fit_next(slice, options, nullptr, trained);
    }
    return trained;
  }

  std::vector<double> train_slices_together(const MatrixView& rows, const Training& options) {
    // Left beside the rows, the unwanted labels do not cross the bus.
    auto* labels =
        scratch_beside(rows.data, rows.location).reserve<int32_t>(Scratch::labels, rows.rows * shape.codebooks);
    return options.fit(plan, slices(rows), {.location = rows.location, .labels = labels}).centroids;
  }

  std::vector<double> train_on_stored_residuals(MatrixView rows, const Training& options) {
    Scratch& near = scratch_beside(rows.data, rows.location);
    auto* labels = near.reserve<int32_t>(Scratch::labels, rows.rows);
    auto* residuals = near.reserve<double>(Scratch::residuals, shape.codebooks > 1 ? rows.rows * rows.dims : 0);
    std::vector<double> trained;
    for (int64_t stage = 1; stage < shape.codebooks; ++stage) {
      fit_next(rows, options, labels, trained);
      const double* latest = upload(near, std::span(trained).last(codebook_size()));
      near.for_each_element(rows.rows, static_cast<int32_t>(rows.dims), subtraction(rows, latest, labels, residuals));
      rows = dense(residuals, rows.rows, rows.dims, rows.location);
    }
    fit_next(rows, options, nullptr, trained);
    near.release(Scratch::residuals);
    return trained;
  }

  /// Keeps only the labels, so the rows need not fit in memory.
  std::vector<double> train_on_computed_residuals(const Rows& rows, const Training& options) {
    std::vector<double> trained;
    std::vector<std::vector<int32_t>> labels;
    const api::DerivedRows residuals(rows, shape.dims, DType::f64, [&](MatrixView piece, int64_t first, void* memory) {
      auto* out = static_cast<double*>(memory);
      for (int64_t stage = 0; stage < std::ssize(labels); ++stage) {
        const auto step = subtraction(piece, &trained[stage * codebook_size()], &labels[stage][first], out);
        for (int64_t row = 0; row < piece.rows; ++row) {
          for (int32_t dim = 0; dim < step.dims; ++dim) step(row, dim);
        }
        piece = dense(out, piece.rows, piece.dims, Location::host);
      }
    });
    if (shape.codebooks > 1) {
      // Residuals need more memory than the rows, so a refusal must come from them.
      Training later = options;
      later.start.problems = 1;
      later.memory_plan(plan, residuals);
    }
    for (int64_t stage = 0; stage < shape.codebooks; ++stage) {
      std::vector<int32_t> next(stage + 1 < shape.codebooks ? rows.view.rows : 0);
      const Rows original = rows.source != nullptr ? Rows(*rows.source) : rows;
      fit_next(stage == 0 ? original : residuals, options, next.empty() ? nullptr : next.data(), trained);
      labels.push_back(std::move(next));
    }
    return trained;
  }

  std::vector<double> train_residual(const Rows& rows, const Training& options) {
    const MatrixView& view = rows.view;
    const bool small = view.rows <= scratch_budget(Location::host) / (view.dims * size_of(DType::f64));
    return rows.source == nullptr && (small || view.location == Location::device)
               ? train_on_stored_residuals(view, options)
               : train_on_computed_residuals(rows, options);
  }

  /// `books` are the centroids, beside the rows.
  void encode_piece(Scratch& near, MatrixView rows, const double* books, const Options& options, void* codes) {
    const int64_t count = rows.rows;
    auto* labels = near.reserve<int32_t>(Scratch::labels, count * shape.codebooks);
    MatrixView book = dense(books, shape.clusters, shape.codebook_dims(), rows.location);
    if (shape.kind == QuantizerKind::product) {
      book.problems = shape.codebooks;
      plan.assign(slices(rows), book, options, {.location = rows.location, .labels = labels});
    } else {
      auto* residuals = near.reserve<double>(Scratch::residuals, count * shape.dims);
      for (int64_t stage = 0; stage < shape.codebooks; ++stage) {
        const double* current = books + stage * codebook_size();
        int32_t* nearest = labels + stage * count;
        book.data = current;
        plan.assign(rows, book, options, {.location = rows.location, .labels = nearest});
        if (stage + 1 == shape.codebooks) break;
        near.for_each_element(count, static_cast<int32_t>(shape.dims), subtraction(rows, current, nearest, residuals));
        rows = dense(residuals, count, shape.dims, rows.location);
      }
    }
    const auto codebooks = static_cast<int32_t>(shape.codebooks);
    near.for_each_element(count, codebooks, PackCodes{labels, count, codebooks, shape.code_bytes(), codes});
  }

  [[nodiscard]] int64_t piece_rows(const Rows& rows) const {
    int64_t row_bytes = shape.codebooks * static_cast<int64_t>(sizeof(int32_t));
    if (shape.kind == QuantizerKind::residual) row_bytes += shape.dims * size_of(DType::f64);
    if (rows.view.location == Location::host) row_bytes += shape.dims * size_of(rows.view.type);
    const int64_t fitting = std::max<int64_t>(1, scratch_budget(rows.view.location) / row_bytes);
    const int64_t unit = rows.source != nullptr ? rows.source->preferred_rows() : 1;
    return unit > 1 && unit < fitting ? fitting / unit * unit : fitting;
  }

  /// The plan names a bad value by its place in a slice or a piece. Checking the rows whole gives its real place.
  template <class Work>
  void naming_bad_rows(const Rows& rows, const Options& options, const Work& work) {
    try {
      work();
    } catch (const Error& error) {
      if (error.code() != ErrorCode::invalid_data) throw;
      const std::vector<double> origin(shape.dims);
      NoLabels no_labels;
      plan.assign(rows, dense(origin.data(), 1, shape.dims, Location::host), {.on_progress = options.on_progress},
                  {.sink = &no_labels});
      throw;
    }
  }

  template <class Work>
  void advising_whole_budgets(const Work& work) {
    try {
      work();
    } catch (const engine::BudgetError& refusal) {
      throw engine::BudgetError(with_scratch(refusal.device, resources.device_memory),
                                with_scratch(refusal.host, resources.host_memory));
    }
  }

  void train(const Rows& rows, const Training& options);

  void require_trained() const { require(!centroids.empty(), "the quantizer has not been trained"); }

  QuantizerShape shape;
  Resources resources;
  Plan plan;
  std::vector<double> centroids;
  std::optional<Scratch> scratch;
};

Quantizer::Quantizer(const QuantizerShape& shape, const Resources& resources)
    : state_(std::make_unique<State>(shape, resources)) {}
Quantizer::Quantizer(Quantizer&&) noexcept = default;
Quantizer& Quantizer::operator=(Quantizer&&) noexcept = default;
Quantizer::~Quantizer() = default;

void Quantizer::State::train(const Rows& rows, const Training& options) {
  const Rows input = resolved(rows, shape.dims);
  require(input.view.rows >= shape.clusters,
          to_string(input.view.rows) + " rows are too few to train " + to_string(shape.clusters) + " centroids");
  require(options.clusters == 0 || options.clusters == shape.clusters, "clusters differs from the quantizer's");
  require(options.metric == Metric::l2, "a quantizer's metric must be l2");
  require(!options.on_checkpoint && options.resume == nullptr, "a quantizer has no checkpoints");
  require(options.start.problems == 1 || options.start.problems == shape.codebooks,
          "start must hold one set of centroids, or one for each codebook");

  Training each = options;
  each.clusters = shape.clusters;
  // Choosing among runs needs the last pass, and mini-batch training would not check all rows without it.
  each.relabel = options.n_init > 1 || options.minibatch;
  advising_whole_budgets([&] {
    if (shape.kind == QuantizerKind::product) {
      naming_bad_rows(rows, each, [&] { centroids = train_product(input, each); });
    } else {
      centroids = train_residual(input, each);
    }
  });
}

void Quantizer::train(const Rows& rows, const Options& options) { state_->train(rows, {options, std::nullopt}); }

void Quantizer::train_minibatch(const Rows& rows, const Options& options, const MiniBatch& method) {
  state_->train(rows, {options, method});
}

void Quantizer::encode(const Rows& rows, void* codes, const std::function<bool(const Progress&)>& on_progress) {
  state_->require_trained();
  const Rows input = resolved(rows, shape().dims);
  const int64_t total = input.view.rows;
  if (total == 0) return;
  require(codes != nullptr, "codes is null");
  Scratch& near = state_->scratch_beside(input.view.data, input.view.location);
  require(near.is_beside(codes), "codes must be on the GPU that holds the rows");
  const double* books = State::upload(near, centroids());

  int64_t first = 0;
  Options options;
  if (on_progress) {
    options.on_progress = [&](const Progress&) {
      return on_progress({.phase = Phase::labelling, .rows_done = first, .rows_total = total});
    };
  }
  std::vector<std::byte> buffer;
  for (const int64_t step = state_->piece_rows(input); first < total; first += step) {
    if (on_progress && !options.on_progress({})) throw Error(ErrorCode::cancelled, "encoding was cancelled");
    const MatrixView piece = api::fetch_rows(input, first, std::min(step, total - first), buffer);
    void* piece_codes = static_cast<std::byte*>(codes) + first * shape().codebooks * shape().code_bytes();
    state_->advising_whole_budgets([&] {
      state_->naming_bad_rows(rows, options, [&] { state_->encode_piece(near, piece, books, options, piece_codes); });
    });
  }
}

void Quantizer::decode(const void* codes, int64_t rows, DType type, void* out, Location location) {
  state_->require_trained();
  require(type == DType::f32 || type == DType::f64, "codes are decoded to f32 or f64");
  if (rows == 0) return;
  require(rows > 0 && codes != nullptr && out != nullptr, "decode needs codes, their number of rows and an output");
  Scratch& near = state_->scratch_beside(codes, location);
  require(near.is_beside(out), "out must be on the GPU that holds the codes");

  const QuantizerShape& own = shape();
  int32_t bad_code = 0;
  const DecodeCodes step{.codes = codes,
                         .code_bytes = own.code_bytes(),
                         .codebooks = static_cast<int32_t>(own.codebooks),
                         .clusters = static_cast<int32_t>(own.clusters),
                         .dims = static_cast<int32_t>(own.dims),
                         .codebook_dims = static_cast<int32_t>(own.codebook_dims()),
                         .centroids = State::upload(near, centroids()),
                         .as_float = type == DType::f32,
                         .rows = out,
                         .bad_code = near.reserve<int32_t>(Scratch::flag, 1)};
  near.copy(step.bad_code, &bad_code, 1);
  near.for_each_element(rows, step.dims, step);
  near.copy(&bad_code, step.bad_code, 1);
  if (bad_code != 0) {
    throw Error(ErrorCode::invalid_data,
                "a code is " + to_string(bad_code) + ", but a codebook has " + to_string(own.clusters) + " centroids");
  }
}

const QuantizerShape& Quantizer::shape() const { return state_->shape; }

std::span<const double> Quantizer::centroids() const { return state_->centroids; }

void Quantizer::set_centroids(std::span<const double> centroids) {
  const int64_t needed = shape().codebooks * state_->codebook_size();
  require(std::ssize(centroids) == needed,
          "the codebooks hold " + to_string(needed) + " values, not " + to_string(centroids.size()));
  if (const auto bad = std::ranges::find_if_not(centroids, is_valid_value); bad != centroids.end()) {
    throw Error(ErrorCode::invalid_data, "centroid " + to_string((bad - centroids.begin()) / shape().codebook_dims()) +
                                             " holds a value that is NaN, infinite or too large");
  }
  state_->centroids = std::vector(centroids.begin(), centroids.end());
}

void Quantizer::set_stream(void* stream) {
  state_->resources.stream = stream;
  state_->plan.set_stream(stream);
}

}  // namespace flashkmeans
