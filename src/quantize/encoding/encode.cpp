#include "quantize/encoding/encode.hpp"

#include <algorithm>
#include <deque>

#include "engine/backend/events.hpp"
#include "quantize/encoding/encoder.hpp"
#include "quantize/encoding/tally.hpp"

namespace flashkmeans::quantize {
namespace {

constexpr int kCodeSlots = 2;

int64_t code_row_bytes(const Model& model) { return model.shape.codebooks * model.shape.code_bytes(); }

struct EncodingArrays {
  /// `staged`: the codes reach the caller through host memory of ours.
  EncodingArrays(Carver& carver, const EncoderShape& shape, bool staged)
      : encoder(carver, shape), found(carver.device<Inspection>(1)) {
    const int64_t code_bytes = shape.block_rows * code_row_bytes(shape.model);
    if (shape.gives_residuals) {
      errors.emplace(carver, shape.block_rows);
      counts = carver.device<int64_t>(shape.model.starts().back());
      carver.allow({0, 2 * engine::bytes_for<int64_t>(shape.model.shape.codebooks * shape.model.shape.clusters)});
    }
    if (!staged) return;
    codes = carver.device(code_bytes);
    for (int slot = 0; slot < kCodeSlots; ++slot) {
      code_slots[slot] = carver.pinned(code_bytes);
      label_slots[slot] = carver.pinned<int32_t>(shape.model.coarse->empty() ? 0 : shape.block_rows);
    }
  }

  Encoder encoder;
  Inspection* found;
  std::optional<ErrorTally> errors;
  int64_t* counts = nullptr;
  std::byte* codes = nullptr;
  std::byte* code_slots[kCodeSlots] = {};
  int32_t* label_slots[kCodeSlots] = {};
};

PassNeeds encoding_needs(const Call& call, const Model& model, DType type, bool measures, bool staged) {
  return {[&call, &model, type, measures, staged](int32_t block_rows) {
            return engine::workspace_bytes<EncodingArrays>(EncoderShape{call, model, type, block_rows, measures},
                                                           staged);
          },
          Encoder::work_per_row(model), false, !model.coarse->empty()};
}

class Encoding {
 public:
  Encoding(Call& call, const Model& model, const Shard& shard, const CodeOutputs& outputs,
           std::vector<std::vector<int32_t>> given)
      : call_(call),
        model_(model),
        shard_(shard),
        outputs_(outputs),
        given_(std::move(given)),
        staged_(outputs.write || (!call.on_cpu() && !shard.rows.on_device() && (outputs.codes || outputs.labels))),
        passes_(call, shard, encoding_needs(call, model, shard.rows.type(), outputs.stats != nullptr, staged_), {}),
        own_(engine::take_workspace<EncodingArrays>(
            call.exec.memory,
            EncoderShape{call, model, shard.rows.type(), passes_.block_rows(), outputs.stats != nullptr}, staged_)) {}

  void run() {
    own_.encoder.load();
    call_.exec.zero(own_.found, 1);
    if (own_.errors) {
      own_.errors->reset(call_);
      call_.exec.zero(own_.counts, model_.starts().back());
    }
    passes_.sweep([this](const StoredBlock& block) { visit(block); });
    check_rows();
    while (!arriving_.empty()) deliver_oldest();
    if (outputs_.stats != nullptr) *outputs_.stats = stats();
  }

 private:
  struct Arrival {
    int64_t first;
    int64_t rows;
    int slot;
  };

  void check_rows() {
    refuse_bad_row(call_, shard_, call_.exec.download(own_.found, 1)[0]);
    since_check_.lap();
  }

  /// Null if the caller wants none.
  [[nodiscard]] void* codes_of(const StoredBlock& block) const {
    if (staged_) return own_.codes;
    if (outputs_.codes == nullptr) return nullptr;
    return static_cast<std::byte*>(outputs_.codes) + block.first * code_row_bytes(model_);
  }

  void visit(const StoredBlock& block) {
    const Encoder& encoder = own_.encoder;
    void* codes = codes_of(block);
    const bool search_inspects = encoder.writes_codes() && codes != nullptr && !model_.transforms();
    if (!search_inspects) call_.ops.for_each(block.rows.rows, 1, Inspect{block.rows, own_.found, false});
    if (call_.on_cpu() || since_check_.seconds() > 1) check_rows();

    int32_t* coarse_labels = staged_ || outputs_.labels == nullptr ? block.labels : outputs_.labels + block.first;
    encoder.label_coarsely(block.rows, coarse_labels);
    const RowBlock covered = encoder.transform(block.rows, coarse_labels);
    if (!encoder.writes_codes()) {
      use(given_.empty() ? encoder.encode(covered) : encoder.adopt(given_, block.first, covered.rows), covered, codes);
    } else if (codes != nullptr) {
      encoder.write_codes(covered, codes, search_inspects ? own_.found : nullptr);
    }
    if (staged_) send(block);
  }

  void use(const Labels& labels, const RowBlock& covered, void* codes) {
    if (own_.errors) {
      own_.errors->add(call_, own_.encoder.residuals(covered, labels));
      call_.ops.for_each(labels.rows, model_.books(),
                         CountUses{own_.encoder.books(), labels, nullptr, {}, own_.counts});
    }
    if (codes != nullptr)
      call_.ops.for_each(labels.rows, model_.books(), Pack{labels, model_.books(), model_.shape.code_bytes(), codes});
  }

  void send(const StoredBlock& block) {
    const int slot = arriving_.empty() ? 0 : (arriving_.back().slot + 1) % kCodeSlots;
    if (arriving_.size() == kCodeSlots) deliver_oldest();
    call_.exec.copy(own_.code_slots[slot], own_.codes, block.rows.rows * code_row_bytes(model_));
    if (own_.label_slots[slot] != nullptr) call_.exec.copy(own_.label_slots[slot], block.labels, block.rows.rows);
    call_.exec.device.record(engine::event::returned + slot, engine::Lane::compute);
    arriving_.push_back({block.first, block.rows.rows, slot});
  }

  void deliver_oldest() {
    const auto [first, rows, slot] = arriving_.front();
    arriving_.pop_front();
    call_.exec.device.synchronize(engine::event::returned + slot);
    const std::span<const std::byte> codes(own_.code_slots[slot], rows * code_row_bytes(model_));
    const std::span<const int32_t> labels(own_.label_slots[slot], own_.label_slots[slot] != nullptr ? rows : 0);
    if (outputs_.write) return outputs_.write(first, codes, labels);
    if (outputs_.codes != nullptr)
      std::ranges::copy(codes, static_cast<std::byte*>(outputs_.codes) + first * code_row_bytes(model_));
    if (outputs_.labels != nullptr) std::ranges::copy(labels, outputs_.labels + first);
  }

  QuantizerStats stats() {
    const std::vector<int32_t> starts = model_.starts();
    std::vector<int64_t> counts = call_.exec.download(own_.counts, starts.back());
    call_.comm.sum(counts);
    const int64_t rows = std::max<int64_t>(call_.comm.sum(shard_.rows.rows()), 1);
    QuantizerStats stats{own_.errors->total(call_) / static_cast<double>(rows),
                         std::vector<int64_t>(model_.shape.codebooks * model_.shape.clusters)};
    for (int32_t book = 0; book < model_.books(); ++book)
      std::copy_n(&counts[starts[book]], model_.sizes[book], &stats.counts[book * model_.shape.clusters]);
    return stats;
  }

  Call& call_;
  const Model& model_;
  const Shard& shard_;
  const CodeOutputs& outputs_;
  std::vector<std::vector<int32_t>> given_;
  bool staged_;
  RowPasses passes_;
  engine::Workspace<EncodingArrays> own_;
  std::deque<Arrival> arriving_;
  Stopwatch since_check_;
};

Shard unweighted(const RowInput& rows) {
  Shard shard;
  shard.rows = rows;
  return shard;
}

}  // namespace

void encode(Call& call, const Model& model, const Rows& rows, const CodeOutputs& outputs, const JointCodes& joint) {
  require(!model.centroids.empty(), "the quantizer has not been trained");
  require(outputs.labels == nullptr || !model.coarse->empty(), "there are no labels without coarse centroids");
  const Shard shard = unweighted(checked_rows(rows, model));
  require(!shard.rows.on_device() || !call.on_cpu(), "the rows are in GPU memory, but the device is the CPU");
  call.introduce(model.values() + bits_as<uint64_t>(model.balance.ratio));
  std::vector<std::vector<int32_t>> given = joint(shard);
  call.monitor.progress.rows_total = shard.rows.rows();
  call.monitor.enter(Phase::labelling);
  Encoding(call, model, shard, outputs, std::move(given)).run();
  call.monitor.report();
}

Bytes least_memory_to_encode(const Call& call, const Model& model, const Shard& shard) {
  return RowPasses::least_memory(call, unweighted(shard.rows),
                                 encoding_needs(call, model, shard.rows.type(), true, true), {});
}

}  // namespace flashkmeans::quantize
