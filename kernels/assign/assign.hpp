// Assignment: a filter rules centroids out on the tensor cores, and `settle` decides the rest in float64.
#pragma once

#include <cstddef>

#include "assign/row_state.hpp"
#include "assign/tiles.hpp"
#include "common/launch.hpp"
#include "update/update.hpp"

namespace flashkmeans::kernels {

/// A pick is the only centroid that a row's split has left, or one of these.
constexpr int32_t kUnsure = -2;
constexpr int32_t kUnchanged = -1;
/// The pick of a row whose label is known, whatever its other splits hold; and the label of such a pick.
FK_PORTABLE constexpr int32_t decided(int32_t label) { return kUnsure - 1 - label; }

/// All that a filter's threads know of a row's scores, at [(row * splits + split) * 4 + thread].
struct ScoreGrids {
  int4* columns = nullptr;  ///< Each column's minimum, in four words.
  int4* keys = nullptr;     ///< The three least group minima, with the group's number in the low bits.
};

/// What the filter found, at [split * rows + row].
struct FilterOutput {
  int32_t* picks = nullptr;
  /// For unsure rows, four words, one from each thread: a mask of columns, then two groups a <= b, a byte each.
  /// The candidates are those columns of those groups, or of all groups if a > b. May be null.
  uint32_t* candidates = nullptr;
  /// Best and second score. If null, the filter has the last word and writes the row's bounds itself.
  float2* scores = nullptr;
  bool masks_groups = false;  ///< The candidates' groups are a mask as well.
  ScoreGrids grids = {};      ///< If not null, the filter writes these and nothing else.
};

/// The decision to skip rows in one assignment, made on the device.
struct SkipPlan {
  int32_t active;
  int32_t movers;    ///< The centroids that moved farthest, which every row is scored against.
  float rest_drift;  ///< How far any other moved.
  int32_t listed;    ///< Rows whose bounds failed, which get a full scan.
};

struct CentroidSize {
  float bias;
  float length;  ///< At least |c'| + `kSmallestNormal`; 0 for one that is not scored.
};

/// Lowers each centroid's bias by a slope times its length. Null where that is not done.
struct Allowances {
  CentroidSize* sizes = nullptr;  ///< For every place in the tiles.
  float* slopes = nullptr;        ///< For each problem.
};

/// For a filter whose rows and centroids are sketches. It takes no splits.
struct Sketched {
  static constexpr int kMostCandidates = 32;

  const float* remainders = nullptr;  ///< Of the centroids. Null if the filter's rows are not sketches.
  RowStates states;                   ///< Of the rows themselves.
  SkipPlan* left = nullptr;           ///< Lists the rows that have more candidates than that.
  int32_t* left_rows = nullptr;
};

struct FilterArgs {
  RowBlock rows;  ///< fp16, 16-byte aligned, `dims` a multiple of 8.
  RowStates states;
  const BoundTerms* terms = nullptr;
  const RunStatus* status = nullptr;
  const std::byte* tiles = nullptr;
  TileFormat format;
  int32_t problem_tiles = 0;
  int32_t split_tiles = 0;
  int32_t splits = 1;
  int32_t group_mask = 0;  ///< The low bits of a score that carry its group's number.
  /// With `list`: if the plan is active, only the listed rows. Without: only if it is active, and only its movers.
  const SkipPlan* skip = nullptr;
  const int32_t* list = nullptr;
  FilterOutput out;
  Allowances allowances;   ///< Only for the wide filters.
  int32_t clusters = 0;    ///< The places after these in a problem's tiles are padding.
  Sketched sketched = {};  ///< Only for the narrow filters.
};

constexpr int kNarrowRows = 192;
constexpr int kNarrowDepth = 256;
constexpr int kNarrowDepthOfLargeTiles = 128;  ///< Deeper rows leave registers for only 64 centroids' scores.
constexpr int kWideRows = 128;
constexpr int kWideCentroids = 256;
constexpr int kWideSlab = 64;
constexpr int kMmaRows = 128;
constexpr int kMmaNarrowDepth = 384;
constexpr int kMmaNarrowDepthOfFullWarps = 256;  ///< Deeper rows leave registers for only 16 of them in a warp.
constexpr int kMmaNarrowDepthOfGrids = 128;      ///< Deeper rows leave registers for only half of a grid.
constexpr int kFewGroups = 4;
constexpr int kFewGroupDims = 128;

/// Whether the program holds the kernels that only Hopper can run.
bool has_hopper_kernels();

/// 1, 2 or 4 tiles of 64 centroids. The depth is a power of two from 8 to 128, and at most `kFewGroupDims` over all
/// tiles. It takes no splits and writes no bounds, and its results mask groups.
void filter_few(const Launch& launch, const FilterArgs& args);

/// Hopper, depth 16 or a multiple of 32 up to `kNarrowDepth`, tiles of 64 or 128 centroids.
void filter_narrow(const Launch& launch, const FilterArgs& args);
/// Hopper, depth 320 or more in slabs of `kWideSlab`, tiles of `kWideCentroids`.
void filter_wide(const Launch& launch, const FilterArgs& args);
/// Any card, depth a multiple of 32 up to `kMmaNarrowDepth`, tiles of 64 centroids. `half_steps` keeps to the
/// instructions and the shared memory of sm_75. It writes grids only up to `kMmaNarrowDepthOfGrids`.
void filter_mma_narrow(const Launch& launch, const FilterArgs& args, bool half_steps);
/// Likewise for greater depths.
void filter_mma_wide(const Launch& launch, const FilterArgs& args, bool half_steps);

/// The centroids in float32, outside the frame, and at least their lengths.
struct FloatCentroids {
  float* values = nullptr;
  float* norms = nullptr;
};

struct SettleArgs {
  RowBlock rows;
  RowStates states;
  const BoundTerms* terms = nullptr;
  const RunStatus* status = nullptr;
  const double* centroids = nullptr;
  FloatCentroids floats;  ///< If there are any, candidates are first compared with them.
  int32_t clusters = 0;
  int32_t splits = 1;
  int32_t split_centroids = 0;
  int32_t group_mask = 0;
  FilterOutput found;
  int32_t* labels = nullptr;
  /// Whether the labels hold an earlier assignment. If `moves` counts, each row's first pick becomes its `ChangeWord`.
  bool compare = false;
  Moves moves;
  const float* slopes = nullptr;  ///< As in `Allowances`.
};

void settle(const Launch& launch, const SettleArgs& args);

struct SkipArgs {
  RowBlock rows;  ///< As for the filter, and of one problem.
  RowStates states;
  const BoundTerms* terms = nullptr;
  const RunStatus* status = nullptr;
  const float* drifts = nullptr;
  const uint16_t* rounded = nullptr;        ///< The centroids in fp16, `rows.dims` each.
  const uint16_t* folded_centre = nullptr;  ///< In fp16. Null if the rows are centred.
  int32_t clusters = 0;
  int32_t most_movers = 0;
  int32_t tile_centroids = 0;
  int32_t group_mask = 0;  ///< Of the scores against the movers.
  bool forced = false;     ///< Skip even where it does not pay.
  const int32_t* labels = nullptr;
  SkipPlan* plan = nullptr;
  int32_t* movers = nullptr;
  FilterOutput against_movers;
  int32_t* list = nullptr;
  float scan_share = 1;  ///< What a listed row costs, as a share of scoring every centroid.
};

/// A row is measured again if its upper bound is too high by less than this many of its centroid's last drifts.
constexpr float kDriftsRegained = 2;

/// Fills the plan and its movers.
void plan_skipping(const Launch& launch, const SkipArgs& args);
/// Moves the bounds on. Rows that they still decide get the pick `kUnchanged`, and the others are listed.
void screen_rows(const Launch& launch, const SkipArgs& args);

struct MeasureArgs {
  RowBlock rows;
  const double* centroids = nullptr;
  int32_t clusters = 0;
  const int32_t* labels = nullptr;
  double* distances = nullptr;
  WideSum* inertia = nullptr;
  int64_t* counts = nullptr;
};

void measure(const Launch& launch, const MeasureArgs& args);

}  // namespace flashkmeans::kernels
