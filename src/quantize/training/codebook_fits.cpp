#include "quantize/training/codebook_fits.hpp"

#include <algorithm>

#include "engine/call/engine.hpp"
#include "engine/errors.hpp"
#include "engine/memory/host_memory.hpp"
#include "quantize/training/codebook_rows.hpp"
#include "quantize/training/derived_rows.hpp"

namespace flashkmeans::quantize {
namespace {

class NoLabels final : public RowSink {
  void write(int64_t /*first*/, std::span<const int32_t> /*labels*/, std::span<const double> /*distances*/) override {}
};

Resources engine_resources(const Call& call) {
  Resources resources = call.hardware.resources;
  resources.rows_are_local = true;
  if (call.comm.alone()) resources.communicator = nullptr;
  return resources;
}

/// What the budgets leave beside `held`.
Resources resources_beside(const Call& call, const Bytes& held) {
  Resources resources = engine_resources(call);
  const auto charge = [](int64_t& budget, int64_t bytes) {
    budget = budget > 0 ? std::max<int64_t>(budget - bytes, 1) : 0;
  };
  charge(resources.device_memory, held.device);
  charge(resources.host_memory, held.host + (call.on_cpu() ? held.device : 0));
  return resources;
}

/// For stored rows. Several GPUs could not share what lies on one.
int64_t room_for_rows(const Call& call, const CodebookFits& fits) {
  if (call.hardware.backends.size() > 1) return 0;
  const int64_t free =
      call.on_cpu() ? std::min(engine::available_host_memory() / call.sharers.host, engine::available_address_space())
                    : call.exec.device.free_memory() / call.sharers.device;
  const int64_t budget = call.stated_budget();
  return std::max<int64_t>(0, budget > 0 ? std::min({free / 3, budget / 2, budget - fits.reserved_bytes}) : free / 3);
}

/// The options for the codebooks [book, book + count) as one batch.
Options options_for(const Model& model, const CodebookFits& fits, const RowSource& weights, int32_t book,
                    int32_t count) {
  Options options = fits.options;
  options.clusters = model.sizes[book];
  options.weights = weights.rows() > 0 ? Rows(weights) : Rows();
  options.sample = 0;
  // Choosing among runs needs the last pass, and mini-batch training fills its empty clusters in it.
  options.relabel = options.n_init > 1 || fits.minibatch || fits.balance > 0;
  MatrixView& start = options.start;
  if (fits.warm) {
    start = {.data = model.centroids.data(),
             .type = DType::f64,
             .rows = model.shape.clusters,
             .dims = model.width(),
             .problems = model.books()};
  }
  if (start.problems > 1) {
    const int64_t row_stride = start.row_stride != 0 ? start.row_stride : start.dims;
    if (start.problem_stride == 0) start.problem_stride = start.rows * row_stride;
    start.data = static_cast<const std::byte*>(start.data) + book * start.problem_stride * size_of(start.type);
    start.problems = count;
  }
  if (start.rows == model.shape.clusters) start.rows = options.clusters;  // The rest is padding.
  return options;
}

/// Labels under a size limit. It opens with no prices, so training, resuming and encoding all find the same.
void assign_within(const SizeLimit& limit, Call& call, engine::Engine& engine, const Model& model, int32_t book,
                   const Rows& rows, const Outputs& outputs) {
  const MatrixView codebook{model.codebook(book).data(), DType::f64, model.sizes[book], model.width()};
  const Options options{.on_progress = call.on_progress};
  engine.settings.limit = limit;
  call.hand_over([&] { engine.run(rows, &codebook, options, outputs); });
}

class Fitter {
 public:
  Fitter(Call& call, Model& model, const Shard& shard, const CodebookFits& fits, int32_t first, const Bytes& held)
      : call_(call),
        model_(model),
        fits_(fits),
        first_(first),
        weights_(shard.weights),
        engine_(resources_beside(call, held), call.hardware.backends) {
    call.exec.memory.set_limit({});  // Idle memory goes back, since the engine has a pool of its own.
    engine_.settings.limit = {.balance = fits.balance};
  }

  void assign(const Rows& rows, int32_t book, const Outputs& outputs) {
    assign_within({.balance = fits_.balance}, call_, engine_, model_, book, rows, outputs);
  }

  /// Without labels in `outputs`, none are wanted.
  void fit(const Rows& rows, int32_t book, Outputs outputs, bool needs_labels, int32_t count = 1) {
    fits_.before(book);
    Options options = options_for(model_, fits_, weights_, book, count);
    options.relabel |= needs_labels;
    if (book != first_) options.resume = nullptr;
    if (outputs.labels == nullptr) outputs.sink = &no_labels_;
    call_.hand_over([&] {
      const Result& result =
          engine_.run(rows, nullptr, options, outputs, fits_.minibatch ? &*fits_.minibatch : nullptr);
      std::ranges::copy(result.centroids, model_.centroids.begin() + book * model_.book_values());
    });
    fits_.after(book + count - 1);
  }

  /// Returns false if the slices have to take turns.
  bool fit_slices_together(const Rows& first_slice) {
    // A batch has no checkpoints, would need a copy of the weights for each slice, and gains nothing on several ranks.
    MatrixView slices = first_slice.view;
    if (first_slice.source != nullptr || weights_.rows() > 0 || fits_.options.on_checkpoint ||
        fits_.options.resume != nullptr || !call_.comm.alone() || slices.rows > kMaxBlockRows / model_.books())
      return false;
    slices.problems = model_.books();
    slices.problem_stride = slices.dims;
    try {
      // Left beside the rows, the unwanted labels do not cross the bus.
      const auto labels =
          call_.exec.memory.take<int32_t>(slices.location == Location::device ? slices.rows * slices.problems : 0);
      fit(slices, 0, {.location = slices.location, .labels = labels.get()}, false, model_.books());
    } catch (const Error& error) {
      if (error.code() != ErrorCode::out_of_memory) throw;
      return false;
    }
    return true;
  }

 private:
  Call& call_;
  Model& model_;
  const CodebookFits& fits_;
  int32_t first_;
  InputRows weights_;
  NoLabels no_labels_;
  engine::Engine engine_;
};

bool starts_on_the_rows(const Model& model) { return model.is_residual() && !model.transforms(); }

void fit_balanced_levels(Call& call, Model& model, const Sample& rows, int32_t first, const CodebookFits& fits) {
  call.exec.memory.set_limit({});
  const auto supply = codebook_rows(call, model, rows.shard, 0, room_for_rows(call, fits), rows.held);
  Fitter fitter(call, model, rows.shard, fits, first, supply->held);
  for (int32_t book = 0; book < model.books(); ++book) {
    if (book >= first) fitter.fit(supply->rows_for(book), book, {}, false);
    if (book + 1 == model.books()) break;
    const Rows residuals = supply->rows_for(book);
    fitter.assign(residuals, book, supply->next_labels());
    supply->subtract(book);
  }
}

}  // namespace

std::vector<std::vector<int32_t>> balanced_codes(Call& call, const Model& model, const Shard& shard) {
  if (model.balance.ratio == 0) return {};
  const int64_t rows = call.comm.sum(shard.rows.rows());
  const auto limit_of = [&](int64_t codewords) {
    return engine::most_rows({.balance = model.balance.ratio}, std::max(rows, model.balance.rows), codewords);
  };
  if (rows <= limit_of(std::ranges::max(model.sizes))) return {};
  survey_rows(call, shard, false, {});
  std::vector<std::vector<int32_t>> codes(model.books(), std::vector<int32_t>(shard.rows.rows()));
  const CodebookFits fits{.reserved_bytes = call.stated_budget() / 4 * 3};
  const auto supply = codebook_rows(call, model, shard, 0, room_for_rows(call, fits), {});
  engine::Engine engine(resources_beside(call, supply->held), call.hardware.backends);
  call.exec.memory.set_limit({});
  for (int32_t book = 0; book < model.books(); ++book) {
    const Rows covered = supply->rows_for(book);
    assign_within({.max_size = limit_of(model.sizes[book])}, call, engine, model, book, covered,
                  {.labels = codes[book].data()});
    if (!model.is_residual() || book + 1 == model.books()) continue;
    call.exec.copy_now(supply->next_labels().labels, codes[book].data(), shard.rows.rows());
    supply->subtract(book);
  }
  return codes;
}

void fit_codebooks(Call& call, Model& model, const Sample& rows, int32_t first, const CodebookFits& fits) {
  if (fits.balance > 0 && model.is_residual()) return fit_balanced_levels(call, model, rows, first, fits);
  int32_t book = first;
  if (book == 0 && starts_on_the_rows(model))
    Fitter(call, model, rows.shard, fits, first, rows.held).fit(InputRows(rows.shard.rows), book++, {}, false);
  if (book == model.books()) return;

  call.exec.memory.set_limit({});
  const auto supply = codebook_rows(call, model, rows.shard, book, room_for_rows(call, fits), rows.held);
  Fitter fitter(call, model, rows.shard, fits, first, supply->held);
  if (book == 0 && !model.is_residual() && fitter.fit_slices_together(supply->rows_for(0))) return;
  for (; book < model.books(); ++book) {
    const bool has_successor = model.is_residual() && book + 1 < model.books();
    fitter.fit(supply->rows_for(book), book, has_successor ? supply->next_labels() : Outputs{}, has_successor);
    if (has_successor) supply->subtract(book);
  }
}

Bytes least_memory_to_fit(const Call& call, const Model& model, const Shard& shard, const CodebookFits& fits) {
  Bytes least = least_memory_for_codebook_rows(call, model, shard);
  if (shard.rows.on_device()) return least;
  Resources resources = engine_resources(call);
  resources.device_memory = resources.host_memory = 1;
  engine::Engine engine(resources, call.hardware.backends);
  engine.settings.limit = {.balance = fits.balance};
  const InputRows weights(shard.weights);
  const auto largest = static_cast<int32_t>(std::ranges::max_element(model.sizes) - model.sizes.begin());
  Options options = options_for(model, fits, weights, largest, 1);
  options.resume = nullptr;
  const auto ask = [&](const RowSource& rows) {
    try {
      engine.memory_plan(rows, options, fits.minibatch ? &*fits.minibatch : nullptr);
    } catch (const engine::BudgetError& refusal) {
      least = engine::larger_of(least, {refusal.device.needed, refusal.host.needed});
    }
  };
  for (const bool relabel : {options.relabel, true}) {
    options.relabel = relabel;
    ask(*outline_of_codebook_rows(model, shard));
    if (starts_on_the_rows(model)) ask(InputRows(shard.rows));
  }
  return least;
}

}  // namespace flashkmeans::quantize
