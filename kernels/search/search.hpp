// The search labels rows without scoring every centroid. docs/search.md describes it, and docs/bound.md proves it.
//
// A *place* holds a centroid or padding, 32 places are a *cell*, and up to four cells a *group*. A *slot* holds one of
// the rows that are searched together. A *pair* is a slot and a group.
#pragma once

#include "assign/assign.hpp"
#include "search/codes.hpp"
#include "search/projection.hpp"

namespace flashkmeans::kernels {

constexpr int kCellPlaces = 32;
constexpr int kGroupCells = 4;
constexpr int kChunkDims = 32;
constexpr int kDimsMultiple = 2 * kChunkDims;
constexpr int kBallDepth = 16;
/// The marks of so many slots fill a line of the cache.
constexpr int kSlotMultiple = 1024;

FK_PORTABLE int padded_dims(int dims) { return (dims + kDimsMultiple - 1) & -kDimsMultiple; }

/// Where two dimensions of a place lie in a tile, in words: [8 places][8 dimensions][place]. Those of a chunk are
/// ordered so that a thread's vector load of a row is its matrix fragment.
FK_PORTABLE int64_t operand_offset(int dims, int32_t place, int pair) {
  const int slice = pair / 16 * 4 + pair % 4;
  return (int64_t{place / 8} * padded_dims(dims) + slice * 8 + place % 8) * 4 + pair % 16 / 4;
}

/// Points are taken as value * scale - centre. A centre has `padded_dims` values.
struct SearchFrame {
  double scale = 1;
  double* centres = nullptr;
  float* float_centres = nullptr;  ///< The same values, unless the rows are float64.
  float accumulation = 0;          ///< As in `BoundTerms`.
  float absolute_residual = 0;     ///< Of a rounded row, beyond its share of the length.
};

struct CentroidGroups {
  int32_t count = 0;
  int32_t cells = 0;
  int32_t* first_cells = nullptr;  ///< `count` + 1.
  int32_t* members = nullptr;      ///< For each place: its centroid, or -1.
  SearchFrame frame;               ///< Each group has a centre of its own.
  float to_global = 1;             ///< The projection's scale over this one.
  float to_local = 1;              ///< Its inverse.
  uint4* tiles = nullptr;          ///< Negated fp16.
  float* biases = nullptr;
  BoundTerms* terms = nullptr;
  float* radii = nullptr;  ///< In the projection's scale.
};

/// The columns of a projection from `first` on.
struct Axes {
  int32_t first = 0;
  int32_t count = 0;
  int32_t stride = 0;
  float* values = nullptr;  ///< [dim][stride]
  uint4* tiles = nullptr;   ///< A place for each column.

  [[nodiscard]] FK_PORTABLE bool has(int column) const { return column >= first && column < first + count; }
  [[nodiscard]] FK_PORTABLE float at(int dim, int column) const { return values[dim * stride + column - first]; }
};

/// In fp16. It finds the probes, and may also rule out the other groups.
struct Projection {
  SearchFrame frame;
  int32_t depth = 0;  ///< Columns: 16, 32, 64 or 128.
  Axes axes;
  uint4* centres = nullptr;    ///< Of the groups.
  uint4* centroids = nullptr;  ///< Null unless this projection is swept.
  /// Only balls need it. A centre's is shorter than its rows', so comparing them would favour the smallest groups.
  bool centres_have_remainders = false;
};

/// A deeper projection in the same frame.
struct Codes {
  CodeColumns columns;
  float steps_per_unit = 1;
  Axes axes;
  uint4* centroids = nullptr;  ///< Null unless codes are swept.
  float* residual = nullptr;   ///< The most that rounding has moved a centroid's code, in steps.
};

/// What is known of a row so far. Distances are in the projection's scale.
struct alignas(32) Contest {
  /// A row with more is left to the filter, which takes long over even one.
  static constexpr int kMostEntries = 11;
  static constexpr int32_t kGivenUp = 1 << 24;

  float upper;  ///< At least the distance to the nearest centroid.
  float rest;   ///< At most that to any centroid which no entry names.
  int32_t entries;
  float reach;  ///< No rival is farther in the projection. Negative if the row is left to the filter.
  ProjectedNorms norms;
};

/// The centroids of a pair that were candidates when it was scored.
struct alignas(32) ContestEntry {
  uint32_t masks[4];  ///< For each of the row's threads. `tile_column` turns a bit into a place of the group.
  float lower;
  int32_t first_place;
  uint32_t unused[2];  ///< Written all the same, or the cache would have to fetch it.
};

/// The rows that are searched together: of the listed ones if the plan is active, and otherwise of all.
struct Slots {
  const RunStatus* status = nullptr;
  const SkipPlan* skip = nullptr;
  const int32_t* list = nullptr;
  int32_t first = 0;
  int32_t most = 0;
  int32_t stride = 1;

  [[nodiscard]] FK_PORTABLE bool is_listed() const { return skip != nullptr && skip->active != 0; }
  [[nodiscard]] FK_PORTABLE int32_t count() const {
    return is_passed_over(status, 0) ? 0 : is_listed() ? lesser(most, greater(0, skip->listed - first)) : most;
  }
  [[nodiscard]] FK_PORTABLE int32_t row(int32_t slot) const {
    return is_listed() ? list[first + slot] : first + slot * stride;
  }
};

struct SlotArrays {
  int32_t capacity = 0;
  uint4* projected = nullptr;  ///< Matrix fragments, as [32 slots][half of them][step][lane].
  uint4* codes = nullptr;      ///< Likewise.
  int32_t* limits = nullptr;   ///< For the scores of codes.
  Contest* contests = nullptr;
  ContestEntry* entries = nullptr;  ///< [entry][slot]
  /// A bit for each slot: [group][slot / 32]. Zero between searches.
  uint32_t* probed = nullptr;
  /// Likewise for each cell, after a sweep. Without sweeps for each group, and zero between searches.
  uint32_t* marked = nullptr;

  [[nodiscard]] FK_PORTABLE int64_t words() const { return capacity / 32; }
};

struct SearchArgs {
  RowBlock rows;  ///< As they are stored, and of one problem.
  Slots slots;
  SlotArrays arrays;
  CentroidGroups groups;
  Projection projection;
  Codes codes;
  bool for_wgmma = false;
  /// Where rows can be skipped later: centroids are ruled out only beyond this many times the nearest's distance.
  float headroom = 1;
  const float* ceilings = nullptr;  ///< As in `engine::Block`.

  /// Ceilings bound the rows almost as well, at no cost.
  [[nodiscard]] FK_PORTABLE bool has_probes() const { return ceilings == nullptr; }
  /// Otherwise the groups are ruled out as balls.
  [[nodiscard]] FK_PORTABLE bool sweeps() const {
    return projection.centroids != nullptr || codes.centroids != nullptr;
  }
};

/// A sampled row against sampled centroids, in the filter's frame.
struct RowSample {
  float nearest;   ///< The least squared distance that is not 0.
  float mean;      ///< Of the squared distances.
  float variance;  ///< Likewise.
  /// Without what the next sampled row shares of it, which comes from the centroids' own lengths.
  float own_variance;
  int32_t crowd;  ///< Farther centroids that the filter could not rule out.
  unsigned long long centroids_hash;
  double scale;
};

struct SampleArgs {
  static constexpr int kRows = 32;
  static constexpr int kMostCentroids = 4096;

  RowBlock rows;
  RowStates states;
  const BoundTerms* terms = nullptr;
  const double* scale = nullptr;
  const double* centroids = nullptr;
  int32_t clusters = 0;
  int32_t sampled_centroids = 0;
  RowSample* out = nullptr;
  const double* centre = nullptr;  ///< The frame's, for 16-bit rows that have no states yet.
};

void sample_rows(const Launch& launch, const SampleArgs& args);

struct PackGroupsArgs {
  const double* centroids = nullptr;
  int32_t dims = 0;
  bool float_centres = true;
  const int32_t* twins = nullptr;  ///< May be null.
  CentroidGroups groups;           ///< Without tiles, only centres are made, and groups may have any size.
  Projection projection;
  Codes codes;
  bool for_wgmma = false;

  /// -1 for padding, and for a centroid that repeats an earlier one.
  [[nodiscard]] FK_PORTABLE int32_t scored_member(int32_t place) const {
    const int32_t member = place < groups.cells * kCellPlaces ? groups.members[place] : -1;
    return member >= 0 && twins != nullptr && twins[member] != 0 ? -1 : member;
  }
};

void pack_axes(const Launch& launch, const Axes& axes, int32_t dims);
/// Makes the groups' centres and tiles.
void pack_groups(const Launch& launch, const PackGroupsArgs& args);
/// Projects the centres, and the centroids if they are swept.
void project_points(const Launch& launch, const PackGroupsArgs& args);

/// Also starts the contests.
void project_rows(const Launch& launch, const SearchArgs& args);

struct NearestGroup {
  int32_t group;
  float half_square;
};

/// By the projection, and so only roughly.
void find_nearest_groups(const Launch& launch, const SearchArgs& args, NearestGroup* out);
/// Marks up to `probes` of each row's nearest groups, four at most, in `probed`.
void choose_probes(const Launch& launch, const SearchArgs& args, int probes);
/// Scores those pairs, which gives each row an upper bound.
void score_probes(const Launch& launch, const SearchArgs& args, int probes);
/// Sets each row's reach from its upper bound, or its ceiling if that is lower.
void set_reaches(const Launch& launch, const SearchArgs& args);
/// Makes the rows' codes, and their limits from the upper bounds.
void encode_rows(const Launch& launch, const SearchArgs& args);
/// These mark the cells that have a centroid within reach.
void sweep_projections(const Launch& launch, const SearchArgs& args);
void sweep_codes(const Launch& launch, const SearchArgs& args);
/// Marks the groups that reach that far.
void mark_balls(const Launch& launch, const SearchArgs& args);
/// Scores the marked pairs that were not probed. `pairs` is about how many a row has.
void score_marked(const Launch& launch, const SearchArgs& args, double pairs);

struct SearchTally {
  unsigned long long pairs;
  unsigned long long given_up;
};

/// In place of `score_marked`. It counts the probed pairs too.
void count_marked(const Launch& launch, const SearchArgs& args, SearchTally* tally);

struct DecideArgs {
  SearchArgs search;
  const double* centroids = nullptr;
  FloatCentroids floats;  ///< As in `SettleArgs`.
  RowStates states;
  const double* filter_scale = nullptr;
  int32_t* picks = nullptr;
  SkipPlan* left = nullptr;  ///< Lists the rows that were given up, for the filter.
  int32_t* left_rows = nullptr;
};

/// Measures what candidates are left, and writes each row's pick as `decided`.
void decide_rows(const Launch& launch, const DecideArgs& args);

}  // namespace flashkmeans::kernels
