#include "engine/rows/gather.hpp"

#include <algorithm>

namespace flashkmeans::engine {

Gather::Gather(const Executor& exec, const Shard& shard, const RowStore& store, std::vector<int64_t> picks,
               bool with_weights, int64_t capacity)
    : exec_(exec),
      comm_(shard.comm()),
      picks_(std::move(picks)),
      row_bytes_(shard.rows.row_bytes()),
      gathered_{take_workspace<GatherArrays>(exec.memory, exec, shard, capacity), {}} {
  const int64_t count = std::ssize(picks_);
  std::vector<int32_t> within_block(count);
  for (const StoredBlock& block : store.blocks()) {
    const auto [begin, end] = picks_in(block.rows);
    for (int64_t i = begin; i < end; ++i) within_block[i] = static_cast<int32_t>(picks_[i] - block.rows.first_row);
  }
  const GatherArrays& arrays = gathered_.arrays;
  exec.copy_now(arrays.within_block, within_block.data(), count);
  gathered_.rows = dense_block(arrays.values, shard.rows.type(), shard.dims(), count);
  if (with_weights && shard.weighted) gathered_.rows.weights = arrays.weights;
  if (comm_.alone()) return;
  exec.zero(arrays.values, bytes_for(count * row_bytes_));
  exec.zero(arrays.weights, count);
}

std::pair<int64_t, int64_t> Gather::picks_in(const RowBlock& rows) const {
  const auto index = [&](int64_t row) { return std::lower_bound(picks_.begin(), picks_.end(), row) - picks_.begin(); };
  return {index(rows.first_row), index(rows.first_row + rows.rows)};
}

void Gather::visit(const StoredBlock& block) {
  const auto [begin, end] = picks_in(block.rows);
  if (begin == end) return;
  const int32_t* picks = gathered_.arrays.within_block + begin;
  const auto count = static_cast<int32_t>(end - begin);
  exec_.ops.gather(block.rows, picks, count, gathered_.arrays.values + begin * row_bytes_);
  if (gathered_.rows.weights != nullptr) {
    const RowBlock weights = dense_block(block.rows.weights, DType::f64, 1, block.rows.rows);
    exec_.ops.gather(weights, picks, count, gathered_.arrays.weights + begin);
  }
}

// Each byte is zero on all members but one, so a sum of words puts them together.
GatheredRows Gather::finish() {
  const int64_t count = std::ssize(picks_);
  comm_.all_reduce(exec_, reinterpret_cast<int64_t*>(gathered_.arrays.values),
                   ceil_div<int64_t>(count * row_bytes_, 8));
  if (gathered_.rows.weights != nullptr)
    comm_.all_reduce(exec_, reinterpret_cast<int64_t*>(gathered_.arrays.weights), count);
  return std::move(gathered_);
}

GatheredRows Gather::run(RowStore& store) {
  const auto has_picks = [&](const StoredBlock& block) {
    const auto [begin, end] = picks_in(block.rows);
    return begin < end;
  };
  store.sweep([&](const StoredBlock& block) { visit(block); }, {.wanted = has_picks});
  return finish();
}

}  // namespace flashkmeans::engine
