// Which kernels a shape gets, as pure functions of the shape and the card.
#pragma once

#include "assign/tiles.hpp"
#include "engine/backend/ops.hpp"

namespace flashkmeans::gpu {

struct Card {
  bool hopper = false;  ///< Of compute capability 9.0, and the program has its kernels.
  int multiprocessors = 0;
  int shared_bytes = 0;
  bool tensor_cores = true;  ///< Whether they may be used.
};

/// Error of one 16-deep step of `wgmma` in units of 2^-23; docs/bound.md has the model that this comes from.
constexpr float kHopperUnits = 6;
/// More, where four threads sum a row's square.
constexpr float kUnitsForTheSquare = 2;

enum class Filter { few, narrow, wide, mma_narrow, mma_wide, plain };

struct Tiling {
  Filter filter = Filter::narrow;
  kernels::TileFormat format;
  int32_t tile_rows = 0;
  int32_t problem_tiles = 0;
  int32_t least_splits = 1;
  float accumulation = 0;  ///< As in `BoundTerms`.
  bool in_place = false;   ///< The filter reads the rows as they are.
  bool has_tree = false;   ///< A k-d tree labels the rows, so there is no filter and there are no tiles.
  bool reads_raw = false;  ///< The filter prepares the rows itself, unless they are searched.
  bool finds_twins = false;
  bool settles_in_float = false;
  bool has_allowances = false;
  bool finalize_packs = false;
  bool pairs_changes = false;  ///< As in `ChangeKeys`.
  int32_t most_movers = 0;     ///< 0 if rows are never skipped.
  int32_t search_depth = 0;    ///< The most columns of the search's projection; 0 if there is never a search.
  bool may_sketch = false;

  [[nodiscard]] bool copies_rows() const { return !in_place && (!reads_raw || search_depth > 0); }
};

/// Whether a look at the rows, which the host waits for, would cost only a few percent of the call.
bool search_may_pay(const engine::Shape& shape);

/// Throws if the tuning asks for a kernel that the card cannot run.
Tiling choose_tiling(const engine::Shape& shape, const Card& card);

/// A block with few rows may be split beyond need, up to this many rows times splits.
constexpr int64_t kSlotsToFillTheCard = 1 << 18;

/// Rows times splits that a workspace has room for.
int64_t output_slots(const engine::Shape& shape, const Tiling& tiling);

/// The centroid tiles that one thread block takes.
int32_t choose_split_tiles(const engine::Shape& shape, const Tiling& tiling, const Card& card, const RowBlock& rows);

int32_t best_block_rows(const engine::Shape& shape, const Tiling& tiling);

/// Whether settling should start while the filter ends, which leaves it no more L1 cache than the filter had.
bool settles_early(const Tiling& tiling, const RowBlock& rows);

/// Whether a block is so small that sorting it costs more than it saves.
bool sums_unsorted(const RowBlock& rows, const SumLayout& layout);

}  // namespace flashkmeans::gpu
