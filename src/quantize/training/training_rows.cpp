#include "quantize/training/training_rows.hpp"

#include <algorithm>

namespace flashkmeans::quantize {
namespace {

PassNeeds survey_needs() {
  return {[](int32_t /*block_rows*/) { return Bytes{engine::bytes_for<Inspection>(1), 0}; }};
}

}  // namespace

Shard share_of(Call& call, const RowInput& rows, const Rows& weights) {
  using std::to_string;
  Shard shard;
  shard.rows = rows;
  const bool has_weights = weights.given() || weights.view.rows != 0;
  if (has_weights) {
    shard.weights = RowInput(weights, "the weights");
    require(shard.weights.dims() == 1, "the weights must be one column, not " + to_string(shard.weights.dims()));
    require(shard.weights.rows() == rows.rows(),
            "there are " + to_string(shard.weights.rows()) + " weights for " + to_string(rows.rows()) + " rows");
  }
  require(!call.on_cpu() || !(rows.on_device() || shard.weights.on_device()),
          "an input is in GPU memory, but the device is the CPU");
  shard.weighted = call.comm.sum(has_weights ? 1 : 0) > 0;
  require(has_weights == shard.weighted || rows.rows() == 0, "some ranks were given weights, and some were not");
  shard.longest = rows.rows();
  if (call.comm.alone()) return shard;

  if (call.hardware.resources.rows_are_local) {
    std::tie(shard.first_row, shard.longest) = call.comm.place_of(rows.rows());
    shard.rows.number_from(shard.first_row);
    return shard;
  }
  const auto bound = [&](int rank) {
    return static_cast<int64_t>(static_cast<__int128_t>(rows.rows()) * rank / call.comm.ranks());
  };
  shard.first_row = bound(call.comm.rank());
  const int64_t count = bound(call.comm.rank() + 1) - shard.first_row;
  shard.rows = rows.slice(shard.first_row, count);
  if (has_weights) shard.weights = shard.weights.slice(shard.first_row, count);
  return shard;
}

RowSurvey survey_rows(Call& call, const Shard& shard, bool with_fingerprint, const Bytes& held) {
  call.monitor.progress.rows_total = shard.rows.rows();
  call.monitor.enter(Phase::checking);
  RowPasses passes(call, shard, survey_needs(), held);
  const auto found = call.exec.memory.take<Inspection>(1);
  call.exec.zero(found.get(), 1);
  passes.sweep([&](const StoredBlock& block) {
    call.ops.for_each(block.rows.rows, 1, Inspect{block.rows, found.get(), true});
    if (with_fingerprint) call.exec.ops.fingerprint(block.rows, &found->fingerprint);
  });
  Inspection all{};
  for (const Inspection& part : call.comm.gather(call.exec.download(found.get(), 1))) {
    all = {std::max(all.bad_row, part.bad_row), std::max(all.largest_value, part.largest_value),
           std::max(all.largest_weight, part.largest_weight), all.fingerprint + part.fingerprint};
  }
  refuse_bad_row(call, shard, all);
  return {bits_as<double>(all.largest_value), bits_as<double>(all.largest_weight), all.fingerprint};
}

Bytes least_memory_to_survey(const Call& call, const Shard& shard) {
  return RowPasses::least_memory(call, shard, survey_needs(), {});
}

Sample::Sample(const Call& call, const Shard& all, int64_t size, uint64_t seed, const Bytes& held_before)
    : shard(all), held(held_before) {
  if (size == 0 || size >= all.longest) return;
  const Options options{.seed = seed, .sample = size};
  const auto take = [&](std::optional<engine::SampledRows>& sample, const RowInput& input) {
    held += sample.emplace(all, input, options).workspace();
    sample->collect(call.exec);
    return RowInput(*sample, "the sampled rows");
  };
  shard.rows = take(rows_, all.rows);
  if (all.weights.rows() > 0) shard.weights = take(weights_, all.weights);
  shard.first_row = rows_->first();
  shard.longest = size;
}

}  // namespace flashkmeans::quantize
