// The sort-inverse update: order rows by cluster, sum each run on chip, and touch global memory once a run.
#pragma once

#include <cstddef>

#include "common/launch.hpp"

namespace flashkmeans::kernels {

/// Marks an entry whose row leaves the cluster.
constexpr uint32_t kLeaves = 1U << 31;

/// A row in a cluster. Read as one 64-bit number, it sorts by key.
struct alignas(8) Entry {
  uint32_t row;
  uint32_t key;  ///< problem * clusters + label; if paired, old label * clusters + label
};

/// Entries with equal keys together.
struct Entries {
  const Entry* at = nullptr;       ///< Null: every row in turn, keyed by its problem.
  const int32_t* count = nullptr;  ///< On the device. Null: as many as the block has rows.
  bool paired = false;
};

/// What a changed row is sorted by.
struct ChangeKeys {
  static constexpr int kFew = 4096;  ///< So many for a problem are counted in shared memory.

  int32_t clusters = 0;
  /// One entry for the pair of clusters, in place of one for each, so that the row is read once.
  bool paired = false;

  [[nodiscard]] FK_PORTABLE int32_t per_problem() const { return paired ? clusters * clusters : clusters; }
  [[nodiscard]] FK_PORTABLE bool are_few() const { return per_problem() <= kFew; }
  [[nodiscard]] FK_PORTABLE int32_t of_joining(int32_t left, int32_t joined) const {
    return paired ? left * clusters + joined : joined;
  }
};

/// A row's word for `sort_changes`: a flag and its old label, and the new one too if there is room.
/// Negative words and plain labels mean no change.
struct ChangeWord {
  static constexpr int kLabelBits = 15;
  static constexpr int32_t kFlag = 1 << 2 * kLabelBits;
  int32_t word;

  FK_PORTABLE static bool holds_both(int32_t clusters) { return clusters <= 1 << kLabelBits; }
  FK_PORTABLE static ChangeWord of(int32_t clusters, int32_t left, int32_t joined) {
    return {kFlag | left | (holds_both(clusters) ? joined << kLabelBits : 0)};
  }
  [[nodiscard]] FK_PORTABLE bool is_change() const { return word >= kFlag; }
  [[nodiscard]] FK_PORTABLE int32_t left(int32_t clusters) const {
    return word & ((holds_both(clusters) ? 1 << kLabelBits : kFlag) - 1);
  }
  [[nodiscard]] FK_PORTABLE int32_t joined() const { return (word - kFlag) >> kLabelBits; }
};

/// What is done about a row that joins a cluster, as soon as its label is known.
struct Moves {
  /// For one thread block.
  static constexpr int kMostRows = 8192;
  static constexpr int kMostDirectRows = 256;

  SumLayout layout;
  int64_t* sums = nullptr;  ///< Null: nothing. Otherwise its change counter counts the rows that leave a cluster.
  /// One atomic add for each value moves the row at once, which is quicker than any sort for a small block.
  bool direct = false;
  ChangeKeys keys;
  int32_t* counters = nullptr;  ///< If not null, each key's entries are counted here for `sort_changes`.
  int32_t* placed = nullptr;    ///< With them: the word after the cursors, which is zeroed.
};

struct Changes {
  RowBlock rows;
  const RunStatus* status = nullptr;
  int32_t clusters = 0;
  const int32_t* labels = nullptr;
  const int32_t* words = nullptr;  ///< Each row's `ChangeWord`. Only for `sort_changes`.
};

size_t radix_sort_scratch(int32_t rows);

struct BitRange {
  int begin;
  int end;
};

/// A stable radix sort by some bits of each word. Returns the one of the two arrays that holds the result.
uint64_t* sort_words(const Launch& launch, uint64_t* words, uint64_t* spare, int32_t count, BitRange bits,
                     void* scratch);

/// In both, the rows of a key are together and ascend.
enum class RowOrder { grouped, by_key };

/// All rows, through CUB's radix sort. `room` holds two entries for each row, and one more.
Entries sort_rows(const Launch& launch, const Changes& changes, RowOrder order, Entry* room, void* scratch);

/// Turns rows that are sorted by key into each problem's row numbers and cluster offsets.
void write_groups(const Launch& launch, const RowBlock& rows, int32_t clusters, Entries sorted, int64_t* order,
                  int64_t* offsets);

/// The rows whose label changed, by a counting sort whose size stays on the device.
/// `counters` has a word for each key, as `Moves` filled them, and is left zero. `cursors` has one word more.
Entries sort_changes(const Launch& launch, const Changes& changes, ChangeKeys keys, Entry* room, int32_t* counters,
                     int32_t* cursors);

bool can_sum_pairs(const RowBlock& rows, const SumLayout& layout);
void sum_entries(const Launch& launch, const RowBlock& rows, Entries entries, const SumLayout& layout,
                 const RunStatus* status, int64_t* sums);

}  // namespace flashkmeans::kernels
