#include "engine/simulated_gpu.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/balance/steps.hpp"
#include "cpu/backend.hpp"
#include "engine/backend/minibatch_ops.hpp"

namespace flashkmeans::test {

using namespace engine;  // NOLINT(google-build-using-namespace)
using Lock = std::lock_guard<std::recursive_mutex>;

void SimulatedGpu::lend(const void* memory, size_t bytes, Space space) {
  const Lock lock(mutex_);
  regions_[static_cast<const std::byte*>(memory)] = {bytes, space};
}

bool SimulatedGpu::lies_in(const void* memory, Space space) const {
  const auto* address = static_cast<const std::byte*>(memory);
  auto region = regions_.upper_bound(address);
  if (region == regions_.begin()) return false;
  --region;
  return address < region->first + region->second.bytes && region->second.space == space;
}

void SimulatedGpu::require(bool holds, const char* rule) {
  if (!holds && violations.size() < 8) violations.emplace_back(rule);
}

void SimulatedGpu::count_call() {
  if (counters.calls++ != failing_call) return;
  drain();
  throw Error(ErrorCode::device, "simulated fault");
}

void SimulatedGpu::enqueue(Lane lane, Step step) {
  const Lock lock(mutex_);
  count_call();
  lanes_[static_cast<int>(lane)].push_back(std::move(step));
  // Each seed has eager lanes and lazy ones.
  for (int other = 0; other < 3; ++other) {
    const uint64_t eagerness = random_.fork(other).bits(0) % 4;
    while (random_.bits(draws_++) % 3 < eagerness && run_one(other)) {
    }
  }
}

bool SimulatedGpu::run_one(int lane) {
  if (lanes_[lane].empty()) return false;
  const Step& step = lanes_[lane].front();
  if (done_[step.waits_for_lane] < step.waits_for_count) return false;
  if (step.work) step.work();
  lanes_[lane].pop_front();
  ++done_[lane];
  return true;
}

void SimulatedGpu::run_until(int lane, int64_t count) {
  while (done_[lane] < count) {
    if (!run_one(lane)) run_until(lanes_[lane].front().waits_for_lane, lanes_[lane].front().waits_for_count);
  }
}

void SimulatedGpu::drain() {
  for (int lane = 0; lane < 3; ++lane) run_until(lane, done_[lane] + std::ssize(lanes_[lane]));
}

class SimulatedDevice final : public Device {
 public:
  explicit SimulatedDevice(SimulatedGpu& gpu) : gpu_(gpu) {}

  [[nodiscard]] std::string name() const override { return "cuda:" + std::to_string(gpu_.index_); }
  [[nodiscard]] std::string identity() const override { return gpu_.uuid; }
  [[nodiscard]] Location location() const override { return Location::device; }
  [[nodiscard]] bool shares_host_ram() const override { return gpu_.integrated; }

  [[nodiscard]] int64_t free_memory() override {
    ++gpu_.counters.free_memory_queries;
    return gpu_.capacity - gpu_.live_bytes_[0];
  }

  void enter(void* /*caller_stream*/) override {
    if (gpu_.callers_work) gpu_.lanes_[0].push_back({std::exchange(gpu_.callers_work, nullptr)});
  }

  void leave() noexcept override {
    const Lock lock(gpu_.mutex_);
    gpu_.drain();
  }

  void* allocate(size_t bytes, Space space) override {
    const Lock lock(gpu_.mutex_);
    gpu_.count_call();
    const auto kind = static_cast<size_t>(space);
    const int64_t total = gpu_.live_bytes_[kind] + static_cast<int64_t>(bytes);
    if (space == Space::device && total > gpu_.capacity) throw Error(ErrorCode::out_of_memory, "the GPU is full");
    ++gpu_.counters.allocations;
    gpu_.live_bytes_[kind] = total;
    gpu_.counters.peak_bytes[kind] = std::max(gpu_.counters.peak_bytes[kind], total);
    void* memory = std::memset(::operator new(bytes + kFence, kAlignment), kPoison, bytes + kFence);
    gpu_.lend(memory, bytes, space);
    return memory;
  }

  void release(void* memory, size_t bytes, Space space) noexcept override {
    const Lock lock(gpu_.mutex_);
    const auto* end = static_cast<const uint8_t*>(memory) + bytes;
    gpu_.require(std::count(end, end + kFence, kPoison) == kFence, "memory was written past its end");
    for (const auto& lane : gpu_.lanes_) gpu_.require(lane.empty(), "memory was released while work was queued");
    gpu_.live_bytes_[static_cast<size_t>(space)] -= static_cast<int64_t>(bytes);
    gpu_.regions_.erase(static_cast<const std::byte*>(memory));
    ::operator delete(memory, kAlignment);
  }

  [[nodiscard]] bool is_pinned(const void* host) override { return gpu_.lies_in(host, Space::pinned); }

  void copy(void* to, const void* from, size_t bytes, Lane lane) override {
    copy_rows(to, bytes, from, bytes, bytes, 1, lane);
  }

  void copy_rows(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t row_bytes, size_t rows,
                 Lane lane) override {
    const Lock lock(gpu_.mutex_);
    const int direction = int{gpu_.lies_in(to, Space::device)} - int{gpu_.lies_in(from, Space::device)};
    if (direction > 0) gpu_.counters.bytes_uploaded += static_cast<int64_t>(row_bytes * rows);
    if (direction < 0) gpu_.counters.bytes_downloaded += static_cast<int64_t>(row_bytes * rows);
    gpu_.require(lane != Lane::upload || is_pinned(from), "rows were uploaded from pageable memory");
    gpu_.require(lane != Lane::download || is_pinned(to), "results were downloaded to pageable memory");
    gpu_.require(std::min(to_pitch, from_pitch) >= row_bytes, "a pitch is less than a row");
    gpu_.enqueue(lane, {[=] {
                   for (size_t row = 0; row < rows; ++row) {
                     std::memcpy(static_cast<char*>(to) + row * to_pitch,
                                 static_cast<const char*>(from) + row * from_pitch, row_bytes);
                   }
                 }});
  }

  void zero(void* memory, size_t bytes, Lane lane) override {
    gpu_.enqueue(lane, {[=] { std::memset(memory, 0, bytes); }});
  }

  void record(EventId event, Lane lane) override {
    const Lock lock(gpu_.mutex_);
    events_[event] = end_of(lane);
  }

  void wait(Lane lane, EventId event) override {
    const Lock lock(gpu_.mutex_);
    if (!gpu_.drops_lane_waits) gpu_.enqueue(lane, events_[event]);
  }

  void synchronize(EventId event) override {
    const Lock lock(gpu_.mutex_);
    wait_for(events_[event]);
  }

  void synchronize(Lane lane) override {
    const Lock lock(gpu_.mutex_);
    wait_for(end_of(lane));
  }

 private:
  static constexpr std::align_val_t kAlignment{256};
  static constexpr uint8_t kPoison = 0x7f;
  static constexpr ptrdiff_t kFence = 256;

  [[nodiscard]] SimulatedGpu::Step end_of(Lane lane) const {
    const int index = static_cast<int>(lane);
    return {nullptr, index, gpu_.done_[index] + std::ssize(gpu_.lanes_[index])};
  }

  void wait_for(const SimulatedGpu::Step& mark) {
    gpu_.count_call();
    ++gpu_.counters.waits;
    gpu_.run_until(mark.waits_for_lane, mark.waits_for_count);
  }

  SimulatedGpu& gpu_;
  std::map<EventId, SimulatedGpu::Step> events_;
};

/// A row's copy is a tag of its values and model, and its state says when it was last assigned. So a stale one shows.
class SimulatedOps final : public Ops, public MiniBatchOps {
 public:
  explicit SimulatedOps(SimulatedGpu& gpu) : gpu_(gpu), cpu_(cpu::make_backend(pool_)), ops_(*cpu_.ops) {}

  [[nodiscard]] Footprint footprint(const Shape& shape) const override {
    return {ops_.footprint(shape).workspace + size_t{4} * shape.block_rows, sizeof(int64_t), sizeof(uint64_t),
            static_cast<int32_t>(gpu_.best_block_rows)};
  }

  void begin(const Model& model, const RowBlock& rows) override {
    defer({model.workspace, model.origins, rows.values}, [=, this] {
      models_[model.workspace] = {++epoch_, std::vector<int64_t>(model.shape.problems),
                                  std::vector<uint64_t>(model.shape.problems),
                                  std::vector<uint64_t>(model.shape.problems)};
      ops_.begin(model, rows);
    });
  }

  void prepare_rows(const Model& model, const Block& block, SurveyCounters* counters, Scatter* scatter) override {
    defer(model, block, {counters, scatter}, [=, this] {
      ops_.prepare_rows(model, block, counters, scatter);
      for (int32_t row = 0; row < block.rows.rows; ++row)
        static_cast<uint64_t*>(block.copy)[row] = tag(model, block.rows, row);
    });
  }

  void fingerprint(const RowBlock& rows, uint64_t* sum) override {
    defer({rows.values, rows.weights, sum}, [=, this] { ops_.fingerprint(rows, sum); });
  }

  void prepare_centroids(const Model& model, Visit visit) override {
    defer({model.centroids}, [=, this] {
      ops_.prepare_centroids(model, visit);
      for (int32_t problem = 0; problem < model.shape.problems; ++problem) {
        if (!is_running(model, problem)) continue;
        Notes& notes = models_.at(model.workspace);
        const uint64_t hash = hash_centroids(model, problem);
        gpu_.require(visit == Visit::first || notes.moved_to[problem] == hash, "other centroids were prepared last");
        notes.prepared[problem] = notes.moved_to[problem] = hash;
      }
    });
  }

  void assign(const Model& model, const Block& block, Visit visit, const SumLayout& layout, int64_t* sums) override {
    defer(model, block, {sums, block.ceilings}, [=, this] {
      const Notes& notes = models_.at(model.workspace);
      for (int32_t problem = 0; problem < model.shape.problems; ++problem) {
        if (!is_running(model, problem)) continue;
        gpu_.require(notes.prepared[problem] == hash_centroids(model, problem), "the centroids were not prepared");
        for (int32_t row = block.rows.begin(problem); row < block.rows.end(problem); ++row) {
          int64_t& assigned_at = static_cast<int64_t*>(block.state)[row];
          gpu_.require(static_cast<uint64_t*>(block.copy)[row] == tag(model, block.rows, row), "a copy was stale");
          gpu_.require(visit == Visit::first || assigned_at + 1 == notes.moves[problem], "a state was stale");
          assigned_at = notes.moves[problem];
        }
      }
      ops_.assign(model, block, visit, layout, sums);
      if (block.ceilings != nullptr) spoil_labels_over_ceilings(model, block);
    });
  }

  void spoil_labels_over_ceilings(const Model& model, const Block& block) {
    std::vector<double> distances(block.rows.rows);
    ops_.measure(model, block, distances.data(), nullptr, nullptr);
    for (int32_t row = 0; row < block.rows.rows; ++row) {
      if (distances[row] >= block.ceilings[row]) block.labels[row] = (block.labels[row] + 1) % model.shape.clusters;
    }
  }

  void sum_by_label(const Model& model, const Block& block, const SumLayout& layout, int64_t* sums) override {
    defer(model, block, {sums}, [=, this] { ops_.sum_by_label(model, block, layout, sums); });
  }

  void list_nearest(const Model& model, const Block& block, int32_t* centroids, double* distances) override {
    defer(model, block, {centroids, distances}, [=, this] {
      gpu_.require(models_.at(model.workspace).prepared[0] == hash_centroids(model, 0), "centroids were not prepared");
      ops_.list_nearest(model, block, centroids, distances);
    });
  }

  void finalize(const Model& model, const UpdateRule& rule, const int64_t* sums) override {
    defer({model.status, rule.history, sums}, [=, this] {
      const std::vector<RunStatus> before(model.status, model.status + model.shape.problems);
      ops_.finalize(model, rule, sums);
      Notes& notes = models_.at(model.workspace);
      for (int32_t problem = 0; problem < model.shape.problems; ++problem) {
        if (model.status[problem].iterations == before[problem].iterations) continue;
        ++notes.moves[problem];
        notes.moved_to[problem] = hash_centroids(model, problem);
      }
    });
  }

  void measure(const Model& model, const Block& block, double* distances, WideSum* inertia, int64_t* counts) override {
    defer(model, block, {distances, inertia, counts},
          [=, this] { ops_.measure(model, block, distances, inertia, counts); });
  }

  void sum_columns(const RowBlock& rows, const SumLayout& layout, int64_t* sums) override {
    defer({rows.values, sums}, [=, this] { ops_.sum_columns(rows, layout, sums); });
  }

  void add(int64_t* to, const int64_t* from, int64_t count) override {
    defer({to, from}, [=, this] { ops_.add(to, from, count); });
  }

  void gather(const RowBlock& rows, const int32_t* picks, int32_t count, void* out) override {
    defer({rows.values, picks, out}, [=, this] { ops_.gather(rows, picks, count, out); });
  }

  void widen(const RowBlock& rows, bool unit, double* out, SurveyCounters* counters) override {
    defer({rows.values, out, counters}, [=, this] { ops_.widen(rows, unit, out, counters); });
  }

  [[nodiscard]] size_t group_scratch(const RowBlock& rows, int32_t /*clusters*/) const override {
    return size_t{8} * rows.rows;
  }

  void group(const RowBlock& rows, int32_t clusters, const int32_t* labels, int64_t* order, int64_t* offsets,
             void* scratch) override {
    defer({rows.starts, labels, order, offsets, scratch},
          [=, this] { ops_.group(rows, clusters, labels, order, offsets, scratch); });
  }

  [[nodiscard]] size_t greedy_scratch(const RowBlock& rows, const GreedyDraw& draw) const override {
    return ops_.greedy_scratch(rows, draw);
  }

  void seed_greedily(const RowBlock& rows, const GreedyDraw& draw, int32_t* picks, void* scratch) override {
    gpu_.require(rows.longest <= kMaxGreedyRows, "too many rows for greedy seeding");
    defer({rows.values, rows.starts, rows.weights, picks, scratch},
          [=, this] { ops_.seed_greedily(rows, draw, picks, scratch); });
  }

  void for_each(int64_t items, const balance::Step& step) override {
    if (const auto* lift = std::get_if<balance::LiftRows>(&step.any()))
      require_on_device({lift->rows.values, lift->piece.picks, lift->lifted});
    if (const auto* write = std::get_if<balance::WriteLabels>(&step.any())) require_on_device({write->labels});
    defer({}, [=, this] { ops_.for_each(items, step); });
  }

  MiniBatchOps& minibatch() override { return *this; }

  void for_each(int64_t items, int32_t quads, const minibatch::Step& step) override {
    if (const auto* draw = std::get_if<minibatch::DrawBatch>(&step); draw != nullptr && draw->rows.rows > 0)
      require_on_device({draw->rows.values.data, draw->rows.weights.data});
    defer({}, [=, this] { ops_.minibatch().for_each(items, quads, step); });
  }

  [[nodiscard]] size_t search_scratch(int32_t quads, int64_t pairs) const override {
    return ops_.minibatch().search_scratch(quads, pairs);
  }

  void search(const minibatch::GroupSearch& search, Kernel kernel, void* scratch) override {
    defer({search.found, scratch}, [=, this] { ops_.minibatch().search(search, kernel, scratch); });
  }

  void search(const minibatch::CentroidSearch& search, Kernel kernel, void* scratch) override {
    defer({search.matches, scratch}, [=, this] { ops_.minibatch().search(search, kernel, scratch); });
  }

 private:
  using Pointers = std::initializer_list<const void*>;
  struct Notes {
    uint64_t epoch = 0;
    std::vector<int64_t> moves;
    std::vector<uint64_t> prepared;
    std::vector<uint64_t> moved_to;  ///< What `finalize` has made of the prepared centroids.
  };

  static bool is_running(const Model& model, int32_t problem) {
    return model.status == nullptr || model.status[problem].state == RunState::running;
  }

  static uint64_t hash_centroids(const Model& model, int32_t problem) {
    const int64_t count = int64_t{model.shape.clusters} * model.shape.dims;
    uint64_t hash = 0;
    for (int64_t i = 0; i < count; ++i) hash = mix_bits(hash + bits_as<uint64_t>(model.centroids[problem * count + i]));
    return hash;
  }

  [[nodiscard]] uint64_t tag(const Model& model, const RowBlock& rows, int32_t row) const {
    uint64_t head = 0;
    std::memcpy(&head, slice_block(rows, rows.problem_of(row), row, 1).values,
                std::min(8, rows.dims * size_of(rows.type)));
    return head + models_.at(model.workspace).epoch;
  }

  void require_on_device(Pointers pointers) {
    const Lock lock(gpu_.mutex_);
    for (const void* pointer : pointers)
      gpu_.require(pointer == nullptr || gpu_.lies_in(pointer, Space::device), "an operation was given host memory");
  }

  void defer(Pointers pointers, std::function<void()> work) {
    require_on_device(pointers);
    gpu_.enqueue(Lane::compute, {std::move(work)});
  }

  void defer(const Model& model, const Block& block, Pointers pointers, std::function<void()> work) {
    const RowBlock& rows = block.rows;
    require_on_device({rows.values, rows.starts, rows.weights, rows.divisors, block.labels, block.state, block.copy});
    gpu_.require(rows.rows > 0 && rows.rows <= model.shape.block_rows, "a block does not fit its model");
    gpu_.require(!model.shape.aligned || is_aligned(rows), "rows are not aligned as promised");
    defer(pointers, std::move(work));
  }

  SimulatedGpu& gpu_;
  ThreadPool pool_{1};
  Backend cpu_;
  Ops& ops_;
  std::map<void*, Notes> models_;
  uint64_t epoch_ = 0;
};

BackendFactory SimulatedGpu::factory() {
  return [this](ThreadPool&) {
    return Backend{std::make_unique<SimulatedDevice>(*this), std::make_unique<SimulatedOps>(*this)};
  };
}

}  // namespace flashkmeans::test
