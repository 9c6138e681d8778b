#include "engine/stages/minibatch/trainer.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "engine/backend/events.hpp"
#include "engine/errors.hpp"
#include "engine/rows/gather.hpp"

namespace flashkmeans::engine {
namespace {

using minibatch::Quad;

constexpr int32_t kPilotRows = 31;
constexpr double kCheapShare = 0.5;
constexpr double kCheapShareUnderALimit = 0.15;  // A centroid that moves takes its seats along.
constexpr double kOpeningShare = 0.9;            // An auction only raises prices.

RowBlock counted(int64_t rows) { return dense_block(nullptr, DType::f32, 1, rows); }

Schedule schedule_of(const Task& task) { return {task.longest, task.dims(), task.clusters, epochs_of(task)}; }

int64_t most_drawn(const Schedule& schedule) { return std::max(schedule.batch_rows, kPilotRows); }

int32_t most_splits(const Task& task) {
  return static_cast<int32_t>(ceil_div<int64_t>(task.clusters - task.options->frozen, 4));
}

}  // namespace

Trainer::Arrays::Arrays(Carver& carver, const Executor& exec, const Task& task, const Schedule& schedule) {
  const int64_t quads = minibatch::quads_for(task.dims());
  const int64_t rows = schedule.batch_rows;
  const int64_t sorted = std::max<int64_t>(rows, 2 * int64_t{task.clusters});
  const int32_t most_keys = std::max(task.clusters, minibatch::RankClusters::kKeys);
  centroids = carver.device<Quad>(task.clusters * quads);
  axes = carver.device<Quad>(task.clusters * quads);
  stats = carver.device<minibatch::ClusterStats>(task.clusters);
  demands = carver.device<minibatch::Demand>(task.is_limited() ? task.clusters : 0);
  groups = {carver.device<Quad>(schedule.most_groups * quads), carver.device<int32_t>(task.clusters)};
  state_bytes = carver.carved().device;

  origin = carver.device<double>(4 * quads);
  unit_centre = carver.device<Quad>(quads);
  pilot = carver.device<double>(4 * quads * kPilotRows);
  batch = {carver.device<Quad>(rows * quads),
           carver.device<double>(rows),
           {carver.device<uint32_t>(rows * quads), carver.device<minibatch::CodeTerms>(rows)},
           carver.device<int32_t>(rows),
           carver.device<minibatch::Residual>(rows)};
  keys = carver.device<int32_t>(2 * int64_t{task.clusters});
  order = carver.device<int64_t>(sorted);
  offsets = carver.device<int64_t>(most_keys + 1);
  splits = carver.device<minibatch::Split>(most_splits(task));
  scratch = carver.device(static_cast<int64_t>(exec.ops.group_scratch(counted(sorted), most_keys)));
  fingerprints = carver.device<uint64_t>(2);
  poll = carver.device<Poll>(1);
  polled = carver.pinned<Poll>(2);

  carver.allow({0, bytes_for<double>(4 * quads * (kPilotRows + 2))});
  if (task.is_limited()) carver.allow({0, bytes_for<minibatch::Demand>(task.clusters)});
  // The draws of a batch, of the start and of the pilot each have two sizes.
  for (const int64_t count :
       {rows, task.clusters - task.given - (task.clusters - task.given) / rows * rows, int64_t{2} * kPilotRows})
    carver.allow(task.comm().staging_for(exec, 16 * quads * count) + task.comm().staging_for(exec, 8 * count));
  if (task.options->on_checkpoint || task.options->resume != nullptr)
    carver.allow({0, state_bytes + 8 * task.centroid_values()});
}

Bytes Trainer::workspace(const Executor& exec, const Task& task, const Layout& layout) {
  const Schedule schedule = schedule_of(task);
  return workspace_bytes<Arrays>(exec, task, schedule) + workspace_bytes<CentroidIndex::Arrays>(exec, task, schedule) +
         workspace_bytes<BatchReader::Arrays>(exec, task, layout, most_drawn(schedule));
}

int64_t Trainer::useful_window_bytes(const Task& task) {
  const Schedule schedule = schedule_of(task);
  return BatchReader::useful_window_bytes(task, schedule.steps * schedule.batch_rows);
}

Trainer::Trainer(const Executor& exec, const Task& task, Monitor& monitor, const RowStore& store,
                 const DeviceModel& model, bool fingerprints)
    : exec_(exec),
      task_(task),
      monitor_(monitor),
      model_(model),
      ops_(exec.ops.minibatch()),
      fingerprints_(fingerprints),
      schedule_(schedule_of(task)),
      quads_(minibatch::quads_for(task.dims())),
      arrays_(take_workspace<Arrays>(exec.memory, exec, task, schedule_)),
      reader_(exec, task, store, most_drawn(schedule_), schedule_.steps * schedule_.batch_rows),
      index_(exec, task, schedule_, arrays_.centroids, arrays_.groups) {}

minibatch::Clusters Trainer::clusters() const {
  return {task_.clusters,
          static_cast<int32_t>(task_.options->frozen),
          index_.filing(),
          arrays_.centroids,
          arrays_.axes,
          arrays_.stats,
          task_.spherical() ? arrays_.unit_centre : nullptr,
          task_.spherical() ? static_cast<float>(frame_.scale) : 0,
          arrays_.demands};
}

// The median of a few rows is not led astray by outliers. Their largest deviation leaves room for 2^30 times more.
void Trainer::choose_frame() {
  const int64_t rows = std::min<int64_t>(kPilotRows, task_.longest);
  const int64_t depth = int64_t{4} * quads_;
  const minibatch::Draws draws{random_for(*task_.options, Purpose::pilot), task_.longest, 1, rows};
  ops_.for_each(rows, quads_,
                minibatch::DrawPilot{reader_.read(draws, 0, rows, &arrays_.poll->invalid), arrays_.pilot});
  task_.comm().all_reduce(exec_, reinterpret_cast<int64_t*>(arrays_.pilot), rows * depth);
  const std::vector<double> pilot = exec_.download(arrays_.pilot, rows * depth);
  std::vector<double> origin(depth);
  double widest = 0;
  double largest = 0;
  for (int64_t dim = 0; dim < depth; ++dim) {
    std::array<double, kPilotRows> column{};
    for (int64_t row = 0; row < rows; ++row) column[row] = pilot[row * depth + dim] + 0.0;
    std::sort(column.begin(), column.begin() + rows);
    origin[dim] = column[rows / 2];
    widest = std::max({widest, origin[dim] - column[0], column[rows - 1] - origin[dim]});
    largest = std::max(largest, std::abs(origin[dim]));
  }
  const double size = task_.spherical() ? 1 : widest > 0 ? widest : largest > 0 ? largest : 1;
  const int exponent = std::min(20 - std::ilogb(size), 1000);
  frame_ = {arrays_.origin, std::ldexp(1.0, exponent), std::ldexp(1.0, -exponent)};
  exec_.copy_now(arrays_.origin, origin.data(), depth);
  if (!task_.spherical()) return;
  std::vector<float> centre(depth);
  for (int64_t dim = 0; dim < depth; ++dim) centre[dim] = static_cast<float>(-origin[dim] * frame_.scale);
  exec_.copy_now(reinterpret_cast<float*>(arrays_.unit_centre), centre.data(), depth);
}

// Each byte is zero on all members but one, so a sum of words puts the rows together.
void Trainer::draw(const minibatch::Draws& draws, int64_t first, int32_t count, Quad* vectors) {
  Collectives& comm = task_.comm();
  const Batch& batch = arrays_.batch;
  ops_.for_each(count, quads_,
                minibatch::DrawBatch{reader_.read(draws, first, count, &arrays_.poll->invalid), frame_, vectors,
                                     batch.weights, comm.alone() ? batch.codes : minibatch::Codes{}});
  comm.all_reduce(exec_, reinterpret_cast<int64_t*>(vectors), int64_t{2} * quads_ * count);
  comm.all_reduce(exec_, reinterpret_cast<int64_t*>(batch.weights), count);
  if (!comm.alone()) ops_.for_each(count, quads_, minibatch::EncodeVectors{quads_, vectors, batch.codes});
  if (!fingerprints_) return;
  RowBlock block = dense_block(vectors, DType::f32, 4 * quads_, count);
  block.first_row = draws.strata > 0 ? first : task_.clusters + first;
  block.weights = batch.weights;
  exec_.ops.fingerprint(block, arrays_.fingerprints + 1);
}

void Trainer::draw_start() {
  const int64_t drawn = task_.clusters - task_.given;
  ops_.for_each(int64_t{task_.given} * 4 * quads_, 1,
                minibatch::ImportCentroids{model_.centroids(), task_.dims(), frame_,
                                           reinterpret_cast<float*>(arrays_.centroids), &arrays_.poll->invalid});
  for (int64_t first = 0; first < drawn; first += schedule_.batch_rows) {
    draw({random_.fork(0), task_.longest, 1, drawn}, first,
         static_cast<int32_t>(std::min<int64_t>(schedule_.batch_rows, drawn - first)),
         arrays_.centroids + (task_.given + first) * quads_);
    exec_.heartbeat();
  }
}

void Trainer::draw_batch(int64_t step) {
  draw({random_.fork(1), task_.longest, schedule_.run_rows}, step * schedule_.batch_rows, schedule_.batch_rows,
       arrays_.batch.vectors);
}

void Trainer::take_step() {
  const int64_t step = position_.steps_done;
  const Batch& batch = arrays_.batch;
  draw_batch(step);
  if (schedule_.calibrates(step)) index_.calibrate(batch, clusters());
  position_.mode = index_.mode();
  if (task_.is_limited()) ops_.for_each(task_.clusters, quads_, minibatch::ChargePrices{clusters()});
  index_.search(batch, clusters());

  // Nothing from here on may end the call, or a checkpoint would hold half a step.
  exec_.ops.group(counted(schedule_.batch_rows), task_.clusters, batch.labels, arrays_.order, arrays_.offsets,
                  arrays_.scratch);
  const int64_t mean_rows = ceil_div(schedule_.batch_rows, task_.clusters);
  ops_.for_each(
      task_.clusters, static_cast<int32_t>(std::min<int64_t>(mean_rows, 1024)) * quads_,
      minibatch::UpdateClusters{clusters(), batch.vectors, batch.weights, batch.residuals, arrays_.order,
                                arrays_.offsets, std::max<int64_t>(16, 3 * mean_rows), schedule_.kept(step),
                                task_.given, 1.0 * schedule_.batch_rows / task_.clusters / schedule_.first_rate});
  if (task_.is_limited()) adjust_prices();
  if (schedule_.refiles(step)) {
    if (schedule_.revives(step)) revive();
    index_.refile();
  }
  if (fingerprints_) exec_.copy(arrays_.fingerprints, arrays_.fingerprints + 1, 1);
  if (const int point = schedule_.points_after(step); schedule_.points_after(step + 1) > point) {
    ops_.for_each(minibatch::SumLoss::kParts, schedule_.batch_rows / 4096,
                  minibatch::SumLoss{batch.weights, batch.residuals, schedule_.batch_rows, arrays_.poll->losses});
    exec_.copy(arrays_.polled + point % kPolls, arrays_.poll, 1);
    exec_.device.record(event::polled + point % kPolls, Lane::compute);
  }
  ++position_.steps_done;
}

void Trainer::adjust_prices() {
  const double share = static_cast<double>(task_.most_rows(task_.longest)) / static_cast<double>(task_.longest);
  const double kept = schedule_.kept(position_.steps_done);
  const double done = static_cast<double>(position_.steps_done) / static_cast<double>(schedule_.steps);
  const Batch& batch = arrays_.batch;
  ops_.for_each(
      task_.clusters, 16,
      minibatch::AdjustPrices{arrays_.stats, arrays_.demands, batch.residuals, batch.codes.terms, arrays_.offsets,
                              schedule_.batch_rows, share * schedule_.batch_rows, kept, done});
}

std::vector<double> Trainer::prices() const {
  std::vector<double> prices;
  prices.reserve(task_.clusters);
  for (const minibatch::Demand& demand : exec_.download(arrays_.demands, task_.clusters))
    prices.push_back(kOpeningShare * demand.price / frame_.scale / frame_.scale);
  return prices;
}

void Trainer::revive() {
  if (most_splits(task_) == 0) return;
  ops_.for_each(task_.clusters, 1, minibatch::RankClusters{clusters(), arrays_.keys});
  exec_.ops.group(counted(2 * int64_t{task_.clusters}), minibatch::RankClusters::kKeys, arrays_.keys, arrays_.order,
                  arrays_.offsets, arrays_.scratch);
  ops_.for_each(most_splits(task_), 1,
                minibatch::PlanSplits{clusters(), arrays_.order, ceil_div(task_.clusters, 16),
                                      task_.is_limited() ? kCheapShareUnderALimit : kCheapShare, arrays_.splits});
  ops_.for_each(most_splits(task_), quads_, minibatch::ApplySplits{clusters(), arrays_.splits});
}

void Trainer::read_poll() {
  exec_.device.synchronize(event::polled + points_read_ % kPolls);
  const Poll& poll = arrays_.polled[points_read_ % kPolls];
  const double mean = std::accumulate(std::begin(poll.losses), std::end(poll.losses), 0.0) / schedule_.batch_rows;
  position_.curve[points_read_] = mean / frame_.scale / frame_.scale * static_cast<double>(task_.longest);
  monitor_.progress.last = {position_.curve[points_read_++], 0, 1, 0};
  met_invalid_ = poll.invalid != 0;
}

bool Trainer::run(const Checkpoint& checkpoint, const std::function<void()>& save) {
  random_ = random_for(*task_.options, Purpose::run).fork(checkpoint.run);
  position_ = {.steps = schedule_.steps, .batch_rows = schedule_.batch_rows, .mode = {}};
  points_read_ = 0;
  exec_.zero(arrays_.device_memory.get(), arrays_.state_bytes);
  exec_.zero(arrays_.fingerprints, 2);
  exec_.zero(arrays_.poll, 1);
  choose_frame();
  draw_start();
  if (!checkpoint.previous_centroids.empty()) resume(checkpoint);

  Progress& progress = monitor_.progress;
  progress.rows_total = schedule_.steps * schedule_.batch_rows;
  while (position_.steps_done < schedule_.steps) {
    take_step();
    progress.rows_done = position_.steps_done * schedule_.batch_rows;
    // The host stays one point ahead of the device. Members meet at the same steps, whatever a checkpoint has read.
    const int points = schedule_.points_after(position_.steps_done);
    if (points > schedule_.points_after(position_.steps_done - 1)) {
      while (points_read_ < points - (points < kCurvePoints ? 1 : 0)) read_poll();
      if (task_.comm().sum(met_invalid_ ? 1 : 0) > 0) return false;
      monitor_.report();
    }
    if (monitor_.checkpoint_due()) save();
  }
  while (points_read_ < kCurvePoints) read_poll();
  write_centroids();
  return true;
}

void Trainer::write_centroids() {
  const int64_t frozen = task_.options->frozen;
  const int64_t count = task_.clusters - frozen;
  double* out = model_.centroids() + frozen * task_.dims();
  ops_.for_each(count * task_.dims(), 1,
                minibatch::ExportCentroids{reinterpret_cast<const float*>(arrays_.centroids + frozen * quads_),
                                           task_.dims(), frame_, out});
  if (task_.spherical()) exec_.ops.widen(dense_block(out, DType::f64, task_.dims(), count), true, out, nullptr);
}

std::vector<IterationStats> Trainer::curve() const {
  std::vector<IterationStats> history;
  history.reserve(position_.curve.size());
  for (const double inertia : position_.curve) history.push_back({inertia, 0, 1, 0});
  return history;
}

void Trainer::describe(Checkpoint& checkpoint) {
  while (points_read_ < schedule_.points_after(position_.steps_done)) read_poll();
  write_centroids();
  checkpoint.iteration = 0;
  checkpoint.history.clear();
  checkpoint.centroids.resize(task_.centroid_values());
  exec_.copy_now(checkpoint.centroids.data(), model_.centroids(), task_.centroid_values());
  if (fingerprints_) exec_.copy_now(&checkpoint.data_fingerprint, arrays_.fingerprints, 1);
  std::vector<double>& state = checkpoint.previous_centroids;
  state.assign(round_up<int64_t>((sizeof(Position) + arrays_.state_bytes) / sizeof(double), task_.dims()), 0);
  std::memcpy(state.data(), &position_, sizeof(Position));
  exec_.copy_now(reinterpret_cast<std::byte*>(state.data()) + sizeof(Position), arrays_.device_memory.get(),
                 arrays_.state_bytes);
}

void Trainer::resume(const Checkpoint& checkpoint) {
  const std::span<const std::byte> state = std::as_bytes(std::span(checkpoint.previous_centroids));
  Position saved;
  if (state.size() >= sizeof(Position) + arrays_.state_bytes)
    std::memcpy(static_cast<void*>(&saved), state.data(), sizeof(Position));
  if (saved.version != position_.version || saved.steps != position_.steps || saved.batch_rows != position_.batch_rows)
    throw CheckpointError("is not of mini-batch training with these epochs and clusters");
  const std::byte* arrays = state.data() + sizeof(Position);
  const auto* group_of = reinterpret_cast<const int32_t*>(
      arrays + (reinterpret_cast<const std::byte*>(arrays_.groups.group_of) - arrays_.device_memory.get()));
  const bool is_sound = saved.steps_done > 0 && saved.steps_done <= saved.steps &&
                        saved.mode.groups <= schedule_.most_groups && saved.mode.probes >= 0 &&
                        saved.mode.probes <= minibatch::kMostProbes &&
                        (saved.mode.local == 0 || saved.mode.probes > 0) &&
                        std::all_of(group_of, group_of + task_.clusters,
                                    [&](int32_t group) { return group >= 0 && group < saved.mode.groups; });
  if (!is_sound) throw CheckpointError("is damaged: its parts do not agree");

  for (int64_t step = 0; fingerprints_ && step < saved.steps_done; ++step) {
    draw_batch(step);
    exec_.heartbeat();
  }
  exec_.copy(arrays_.fingerprints, arrays_.fingerprints + 1, 1);
  if (fingerprints_ && exec_.download(arrays_.fingerprints, 1)[0] != checkpoint.data_fingerprint)
    throw CheckpointError("was made from other rows or weights");
  exec_.copy_now(arrays_.device_memory.get(), arrays, arrays_.state_bytes);
  index_.restore(saved.mode);
  position_ = saved;
  points_read_ = schedule_.points_after(saved.steps_done);
}

}  // namespace flashkmeans::engine
