// A quantizer's training from start to end: the rotation, each codebook, then the rounds of refitting.
#include "quantize/training/train.hpp"

#include <algorithm>

#include "engine/errors.hpp"
#include "quantize/encoding/encode.hpp"
#include "quantize/training/rotation.hpp"
#include "quantize/training/rounds.hpp"

namespace flashkmeans::quantize {
namespace {

void check_options(const Model& model, const Options& options, const QuantizerTraining& training) {
  constexpr int kMostRefitted = 1 << 16;
  require(options.clusters == 0 || options.clusters == model.shape.clusters, "clusters differs from the quantizer's");
  require(options.metric == Metric::l2, "a quantizer's metric must be l2");
  require(!options.on_checkpoint && options.resume == nullptr,
          "a quantizer has no checkpoints of fit's kind; QuantizerTraining has its own");
  require(options.start.problems == 1 || options.start.problems == model.books(),
          "start must hold one set of centroids, or one for each codebook");
  require(options.sample >= 0, "sample must not be negative");
  require(training.refine >= 0, "refine must not be negative");
  require(training.refine == 0 || !model.is_residual() || model.starts().back() <= kMostRefitted,
          "refitting takes at most 65,536 centroids in all; these are " + std::to_string(model.starts().back()));
  require(training.balance == 0 || training.refine == 0, "refitting keeps no size limit, so balance takes no refine");
  require(training.balance == 0 || !options.weights.given(), "a size limit takes no weights");
  require(!training.rotate || !model.is_residual(),
          "a rotation is for product quantizers; residual codes gain nothing");
  require(!training.rotate || options.start.rows == 0,
          "starting centroids would not suit a rotation that is yet to be learned");
}

/// Of all that decides the codebooks, but for the values of the rows and of the starting centroids.
uint64_t hash_of(const Model& model, const Options& options, const QuantizerTraining& training) {
  uint64_t hash = 0;
  const auto add = [&](auto... values) { ((hash = mix_bits(hash + static_cast<uint64_t>(values) + 1)), ...); };
  add(model.shape.kind, model.dims(), model.shape.clusters, model.beam, training.rotate, training.refine);
  for (const int32_t size : model.sizes) add(size);
  for (const double value : *model.coarse) add(bits_as<uint64_t>(value));
  for (const double value : training.rotate ? std::span<const double>() : model.rotation) add(bits_as<uint64_t>(value));
  add(options.init, options.start.rows, options.frozen, bits_as<uint64_t>(options.tol), options.seed, options.n_init,
      options.empty, options.sample, training.minibatch ? training.minibatch->max_iter : options.max_iter);
  if (training.minibatch) add(bits_as<uint64_t>(training.minibatch->epochs));
  if (training.balance > 0) add(bits_as<uint64_t>(training.balance));
  return hash;
}

class Training {
 public:
  Training(Call& call, const Model& model, const Options& options, const QuantizerTraining& training)
      : call_(call), options_(options), training_(training), model_(model), hash_(hash_of(model, options, training)) {
    model_.set_balance({training.balance});
    model_.centroids.assign(model_.values(), 0.0);
    if (training.rotate) model_.rotation = identity_matrix(model_.dims());
  }

  Model run(const Rows& rows) {
    const QuantizerCheckpoint* resume = training_.resume;
    const uint64_t position = resume == nullptr ? 0 : 1 + resume->codebooks + resume->rounds;
    call_.introduce(hash_ + 4 * position + (training_.on_checkpoint ? 2 : 0) +
                    (call_.hardware.resources.rows_are_local ? 1 : 0));
    const Shard all = share_of(call_, checked_rows(rows, model_), options_.weights);
    const Sample sample(call_, all, options_.sample, options_.seed, {});
    const int32_t largest = std::ranges::max(model_.sizes);
    require(sample.shard.longest >= largest, std::to_string(sample.shard.longest) + " rows are too few to train " +
                                                 std::to_string(largest) + " centroids");
    if (training_.balance > 0) model_.balance.rows = sample.shard.longest;
    std::optional<Sample> for_rotation;
    if (training_.rotate)
      for_rotation.emplace(call_, sample.shard, rotation_rows(model_), options_.seed + 1, sample.held);
    const Sample& smallest = for_rotation ? *for_rotation : sample;
    CodebookFits fits = codebook_fits();
    fits.reserved_bytes = check_budgets(all, sample, smallest, fits);

    const bool keeps_track = training_.on_checkpoint || resume != nullptr;
    const bool surveys = keeps_track || training_.refine > 0 || model_.transforms() || !call_.comm.alone() ||
                         sample.shard.longest < all.longest;
    const RowSurvey survey = surveys ? survey_rows(call_, all, keeps_track, smallest.held) : RowSurvey{};
    state_.fingerprint = survey.fingerprint + hash_;
    if (resume != nullptr) restore(*resume);
    try {
      if (training_.rotate && resume == nullptr) {
        learn_rotation(call_, model_, smallest, survey, fits,
                       [&](int round, int rounds) { announce(QuantizerStep::rotation, round, rounds); });
        finish_step();
      }
      for_rotation.reset();
      fit_codebooks(call_, model_, sample, state_.codebooks, fits);
      if (state_.rounds < training_.refine) run_rounds(call_, model_, sample, survey, refitting());
    } catch (const Error& error) {
      if (engine::is_cancellation()) save();
      // A fit names a bad value by its place in a slice.
      if (error.code() == ErrorCode::invalid_data && !surveys) survey_rows(call_, all, false, {});
      throw;
    }
    save();
    return std::move(model_);
  }

 private:
  [[nodiscard]] RefitRule refit_rule() const { return {static_cast<int32_t>(options_.frozen), training_.rotate}; }

  CodebookFits codebook_fits() {
    CodebookFits fits{
        .options = options_, .minibatch = training_.minibatch, .balance = training_.balance, .warm = training_.rotate};
    fits.before = [this](int32_t book) { announce(QuantizerStep::codebook, book, model_.books()); };
    fits.after = [this](int32_t book) {
      state_.codebooks = book + 1;
      state_.fit = {};
      finish_step();
    };
    if (const QuantizerCheckpoint* resume = training_.resume;
        resume != nullptr && (resume->fit.run > 0 || !resume->fit.centroids.empty()))
      fits.options.resume = &resume->fit;
    if (!training_.on_checkpoint) return fits;
    fits.options.on_checkpoint = [this](const Checkpoint& fit) {
      state_.fit = fit;
      is_saved_ = false;
      save();
    };
    return fits;
  }

  Rounds refitting() {
    return {state_.rounds,
            training_.refine,
            refit_rule(),
            [this](int round) { announce(QuantizerStep::refit, round, training_.refine); },
            [this](int round) {
              state_.rounds = round + 1;
              finish_step();
            },
            options_.seed};
  }

  /// Refuses stated budgets with advice that does for every step, and for encoding. Returns what the device's must keep
  /// free.
  int64_t check_budgets(const Shard& all, const Sample& sample, const Sample& smallest,
                        const CodebookFits& fits) const {
    const Resources& stated = call_.hardware.resources;
    if (stated.host_memory == 0 && call_.stated_budget() == 0) return 0;
    Bytes least = engine::larger_of(least_memory_to_survey(call_, all), least_memory_to_encode(call_, model_, all));
    const auto add = [&](const Shard& shard, const CodebookFits& how, bool has_rounds) {
      least = engine::larger_of(least, least_memory_to_fit(call_, model_, shard, how));
      if (has_rounds) least = engine::larger_of(least, least_memory_for_rounds(call_, model_, shard, refit_rule()));
    };
    add(sample.shard, fits, training_.refine > 0);
    if (training_.rotate) add(smallest.shard, {}, true);
    least += smallest.held;
    const auto shortfall = [](int64_t budget, int64_t needed) {
      return budget > 0 && needed > budget ? engine::Shortfall{budget, needed} : engine::Shortfall{};
    };
    const engine::Shortfall device = shortfall(call_.on_cpu() ? 0 : stated.device_memory, least.device);
    const engine::Shortfall host = shortfall(stated.host_memory, least.host);
    if (device.needed > 0 || host.needed > 0) throw engine::BudgetError(device, host);
    return call_.on_cpu() ? least.host : least.device;
  }

  void restore(const QuantizerCheckpoint& saved) {
    const auto require_that = [](bool holds, const std::string& otherwise) {
      if (!holds) throw engine::CheckpointError(otherwise);
    };
    require_that(saved.fingerprint == state_.fingerprint, "was made from other rows, weights or options");
    require_that(saved.codebooks >= 0 && saved.codebooks <= model_.books() && saved.rounds >= 0 &&
                     saved.rounds <= training_.refine && (saved.rounds == 0 || saved.codebooks == model_.books()) &&
                     saved.centroids.size() == model_.centroids.size() &&
                     saved.rotation.size() == model_.rotation.size(),
                 "is damaged: its parts do not agree");
    model_.set_centroids(saved.centroids);
    model_.set_rotation(saved.rotation);
    state_ = saved;
  }

  void announce(QuantizerStep step, int index, int count) const {
    if (training_.on_step) training_.on_step(step, index, count);
  }

  void finish_step() {
    is_saved_ = false;
    if (since_save_.seconds() >= options_.checkpoint_seconds) save();
  }

  void save() {
    if (!training_.on_checkpoint || is_saved_) return;
    state_.centroids = model_.centroids;
    state_.rotation = model_.rotation;
    training_.on_checkpoint(state_);
    is_saved_ = true;
    since_save_.lap();
  }

  Call& call_;
  const Options& options_;
  const QuantizerTraining& training_;
  Model model_;
  uint64_t hash_;
  QuantizerCheckpoint state_;
  bool is_saved_ = true;
  Stopwatch since_save_;
};

}  // namespace

Model train(Call& call, const Model& model, const Rows& rows, const Options& options,
            const QuantizerTraining& training) {
  check_options(model, options, training);
  Model trained = Training(call, model, options, training).run(rows);
  call.exec.memory.set_limit({});
  return trained;
}

}  // namespace flashkmeans::quantize
