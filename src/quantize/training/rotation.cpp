#include "quantize/training/rotation.hpp"

#include <algorithm>

#include "quantize/training/rounds.hpp"

namespace flashkmeans::quantize {
namespace {

constexpr int kSeedingIterations = 4;
/// Plain rounds creep along their valley. At 0.9 they leave it.
constexpr double kMomentum = 0.6;
constexpr int kTrialRounds = 12;
constexpr int kLaterRounds = 76;
constexpr int kRotationRounds = 2 * kTrialRounds + kLaterRounds;

std::vector<double> random_rotation(const Call& call, int64_t side, uint64_t seed) {
  const RandomStream random = RandomStream{mix_bits(seed)}.fork(0x726f74617465);
  std::vector<double> matrix(side * side);
  for (int64_t i = 0; i < side * side; ++i) matrix[i] = random.uniform(i) - 0.5;
  return engine::take_workspace<PolarFactor>(call.exec.memory, side).of(call, std::move(matrix));
}

}  // namespace

std::vector<double> identity_matrix(int64_t side) {
  std::vector<double> matrix(side * side);
  for (int64_t i = 0; i < side; ++i) matrix[i * side + i] = 1;
  return matrix;
}

int64_t rotation_rows(const Model& model) { return 256 * std::max<int64_t>(model.shape.clusters, 256); }

// Columns in their own order suit rows whose neighbouring columns belong together, and a random start those whose
// variance is uneven. Rounds leave neither's valley, so both get a trial.
void learn_rotation(Call& call, Model& model, const Sample& rows, const RowSurvey& survey, const CodebookFits& fits,
                    const std::function<void(int round, int rounds)>& on_round) {
  const CodebookFits seeding{
      .options = {.max_iter = kSeedingIterations, .seed = fits.options.seed, .on_progress = fits.options.on_progress},
      .reserved_bytes = fits.reserved_bytes};
  const auto turn = [&](Model& own, int first, int count) {
    return run_rounds(call, own, rows, survey,
                      {first, first + count, {.rotates = true, .momentum = kMomentum}, [&](int round) {
                         on_round(round, kRotationRounds);
                       }});
  };
  const auto try_out = [&](Model& own, int first) {
    on_round(first, kRotationRounds);
    fit_codebooks(call, own, rows, 0, seeding);
    return turn(own, first, kTrialRounds);
  };
  Model mixed = model;
  model.rotation = identity_matrix(model.dims());
  mixed.rotation = random_rotation(call, model.dims(), fits.options.seed);
  const double unmixed_error = try_out(model, 0);
  if (try_out(mixed, kTrialRounds) < unmixed_error) model = std::move(mixed);
  turn(model, 2 * kTrialRounds, kLaterRounds);
}

}  // namespace flashkmeans::quantize
