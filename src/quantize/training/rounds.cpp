#include "quantize/training/rounds.hpp"

#include <algorithm>

#include "quantize/encoding/encoder.hpp"
#include "quantize/encoding/tally.hpp"
#include "quantize/training/revival.hpp"

namespace flashkmeans::quantize {
namespace {

/// Codes and codebooks creep after each other, so residual codewords go this much farther in all rounds but the last.
constexpr double kOvershoot = 0.8;

template <class Refit>
struct RoundArrays {
  RoundArrays(Carver& carver, const EncoderShape& shape, const RefitRule& rule)
      : encoder(carver, shape), errors(carver, shape.block_rows), refit(carver, shape.call, shape.model, rule) {}

  Encoder encoder;
  ErrorTally errors;
  Refit refit;
};

PassNeeds round_needs(const Call& call, const Model& model, DType type, const RefitRule& rule) {
  return {[&call, &model, type, rule](int32_t block_rows) {
            const EncoderShape shape{call, model, type, block_rows, true};
            return model.is_residual() ? engine::workspace_bytes<RoundArrays<JointRefit>>(shape, rule)
                                       : engine::workspace_bytes<RoundArrays<ProductRefit>>(shape, rule);
          },
          Encoder::work_per_row(model), true};
}

Units units_for(const Model& model, const RowSurvey& survey, double largest_coarse, int64_t rows) {
  double bound = survey.largest_value + largest_coarse;
  if (!model.rotation.empty()) bound *= 2 * sqrt(static_cast<double>(model.dims()));
  for (int32_t book = 0; model.is_residual() && book < model.books(); ++book)
    bound += largest_magnitude(model.codebook(book));
  const auto factor = [](double largest, int bits) {
    return largest > 0 ? std::ldexp(1.0, std::min(bits - 1 - std::ilogb(largest), 1000)) : 1.0;
  };
  return {factor(survey.largest_weight, std::min(50, 62 - bit_length(rows))), factor(bound, 0)};
}

template <class Refit>
double run_rounds_of(Call& call, Model& model, const Sample& rows, const RowSurvey& survey, const Rounds& rounds) {
  const DType type = rows.shard.rows.type();
  RowPasses passes(call, rows.shard, round_needs(call, model, type, rounds.rule), rows.held);
  auto own = engine::take_workspace<RoundArrays<Refit>>(
      call.exec.memory, EncoderShape{call, model, type, passes.block_rows(), true}, rounds.rule);
  const double largest_coarse = largest_magnitude(*model.coarse);
  Progress& progress = call.monitor.progress;
  progress.last = {};
  for (int round = rounds.first; round < rounds.end; ++round) {
    rounds.before(round);
    progress.iteration = round;
    progress.rows_total = rows.shard.rows.rows();
    call.monitor.enter(Phase::training);
    const Units units = units_for(model, survey, largest_coarse, rows.shard.longest);
    own.encoder.load();
    own.errors.reset(call);
    own.refit.reset(call);
    const auto visit = [&](const StoredBlock& block) {
      if (round == rounds.first || !block.tracked) own.encoder.label_coarsely(block.rows, block.labels);
      const RowBlock covered = own.encoder.transform(block.rows, block.labels);
      const Labels labels = own.encoder.encode(covered);
      const RowBlock residuals = own.encoder.residuals(covered, labels);
      own.errors.add(call, residuals);
      own.refit.add(call, {covered, residuals, own.encoder.books(), labels}, units);
    };
    passes.sweep(visit, round + 1 == rounds.end);
    progress.last.inertia = own.errors.total(call);
    const bool explores = model.is_residual() && round + 1 < rounds.end;
    const std::vector<double> before = explores ? model.centroids : std::vector<double>();
    const std::vector<int64_t> masses = own.refit.apply(call, own.encoder.books(), units, model);
    for (size_t i = 0; i < before.size(); ++i) model.centroids[i] += kOvershoot * (model.centroids[i] - before[i]);
    if (explores) {
      revive_codewords(model, masses, progress.last.inertia * units.per_weight, rounds.rule.frozen,
                       rounds.seed + round);
    }
    rounds.after(round);
  }
  return progress.last.inertia;
}

}  // namespace

double run_rounds(Call& call, Model& model, const Sample& rows, const RowSurvey& survey, const Rounds& rounds) {
  return model.is_residual() ? run_rounds_of<JointRefit>(call, model, rows, survey, rounds)
                             : run_rounds_of<ProductRefit>(call, model, rows, survey, rounds);
}

Bytes least_memory_for_rounds(const Call& call, const Model& model, const Shard& shard, const RefitRule& rule) {
  return RowPasses::least_memory(call, shard, round_needs(call, model, shard.rows.type(), rule), {});
}

}  // namespace flashkmeans::quantize
