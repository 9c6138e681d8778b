// Makes a `Profile` from the rows' labels and distances, in memory that does not grow with the rows.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "flashkmeans/rows.hpp"
#include "io/result/profile.hpp"

namespace flashkmeans::io {

/// It holds only integers, so neither the order of the rows nor their division among ranks changes a bit.
class DistanceTally {
 public:
  /// With more clusters than this, only the remarkable ones are listed.
  static constexpr int64_t kMostListed = 100;

  explicit DistanceTally(int64_t clusters);
  static int64_t memory_for(int64_t clusters);

  /// Rows from `first` on. Those with a negative label are in no cluster.
  void add(int64_t first, std::span<const int32_t> labels, std::span<const double> distances);

  /// For another process's `merge`, in pieces of a few megabytes.
  [[nodiscard]] int64_t pieces() const;
  [[nodiscard]] std::string_view piece(int64_t index) const;
  void merge(int64_t index, std::string_view other_piece);

  /// `counts` are of all rows, also if only a sample was added.
  [[nodiscard]] Profile profile(std::span<const int64_t> counts) const;

 private:
  using Sum = __uint128_t;

  struct Cluster {
    /// Of the distances in the band of 64 binary exponents that holds the largest, and in the band below. The others
    /// are too small to matter.
    std::array<Sum, 2> sums = {};
    int64_t rows = 0;
    /// A distance's leading bits above a row number, such that the best is the greatest and none is 0. Descending.
    std::array<uint64_t, 3> typical = {};
    std::array<uint64_t, 2> outlying = {};

    [[nodiscard]] int band() const;
    [[nodiscard]] std::array<Sum, 2> sums_in(int higher_band) const;
    [[nodiscard]] double mean() const;
    void add(int64_t row, uint64_t distance_bits);
    void merge(const Cluster& other);
  };

  [[nodiscard]] std::vector<ListedCluster> choose_listed(std::span<const int64_t> counts,
                                                         std::span<const double> means) const;

  std::vector<Cluster> clusters_;
  std::vector<int64_t> bins_;
};

/// Tallies rows on their way to another sink.
class TallyingSink final : public RowSink {
 public:
  TallyingSink(DistanceTally& tally, RowSink& next) : tally_(tally), next_(next) {}

  [[nodiscard]] bool wants_distances() const override { return true; }
  void write(int64_t first, std::span<const int32_t> labels, std::span<const double> distances) override {
    tally_.add(first, labels, distances);
    next_.write(first, labels, distances.first(next_.wants_distances() ? distances.size() : 0));
  }

 private:
  DistanceTally& tally_;
  RowSink& next_;
};

}  // namespace flashkmeans::io
