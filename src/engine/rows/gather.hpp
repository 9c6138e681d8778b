#pragma once

#include <vector>

#include "engine/rows/row_store.hpp"

namespace flashkmeans::engine {

struct GatherArrays {
  GatherArrays(Carver& carver, const Executor& exec, const Shard& shard, int64_t capacity)
      : values(carver.device(capacity * shard.rows.row_bytes())),
        weights(carver.device<double>(capacity)),
        within_block(carver.device<int32_t>(capacity)) {
    carver.allow({0, 12 * capacity});
    carver.allow(shard.comm().staging_for(exec, capacity * greater<int64_t>(shard.rows.row_bytes(), 8)));
  }

  std::byte* values;
  double* weights;
  int32_t* within_block;
};

/// Rows in device memory of their own, the same on every member.
struct GatheredRows {
  Workspace<GatherArrays> arrays;
  RowBlock rows;
};

/// Collects chosen rows, as stored, from the blocks of a pass.
class Gather {
 public:
  /// `picks` are ascending row numbers of the whole data set; they may repeat. Memory is taken for `capacity` rows,
  /// so that the pool sees the same sizes however many rows a seed picks.
  Gather(const Executor& exec, const Shard& shard, const RowStore& store, std::vector<int64_t> picks, bool with_weights,
         int64_t capacity);

  void visit(const StoredBlock& block);
  GatheredRows finish();
  /// Makes its own pass, over only the blocks that have a pick.
  GatheredRows run(RowStore& store);

 private:
  [[nodiscard]] std::pair<int64_t, int64_t> picks_in(const RowBlock& rows) const;

  const Executor& exec_;
  Collectives& comm_;
  std::vector<int64_t> picks_;
  int64_t row_bytes_;
  GatheredRows gathered_;
};

/// Row `index` of a sample that takes one seeded row from each of `count` equal runs of `rows` rows.
inline int64_t stratified_row(const RandomStream& random, int64_t index, int64_t count, int64_t rows) {
  const auto bound = [&](int64_t run) { return static_cast<int64_t>(static_cast<__int128_t>(run) * rows / count); };
  return bound(index) + static_cast<int64_t>(random.bits(index) % (bound(index + 1) - bound(index)));
}

/// What each stream of random numbers is for.
enum class Purpose : uint64_t { training_sample, pilot, rough_centres, by_distance, by_weight, run };

inline RandomStream random_for(const Options& options, Purpose purpose) {
  return RandomStream{mix_bits(options.seed)}.fork(static_cast<uint64_t>(purpose));
}

}  // namespace flashkmeans::engine
