#include "io/result/distance_tally.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <set>

#include "base/portable.hpp"

namespace flashkmeans::io {
namespace {

// The bits of a double that is not negative ascend as its values do.
constexpr int kFractionBits = 52;
constexpr int kExponentBias = 1023;
constexpr uint64_t kInfinityBits = uint64_t{0x7ff} << kFractionBits;

constexpr int kRowBits = 40;
constexpr uint64_t kRowMask = (uint64_t{1} << kRowBits) - 1;
constexpr int kBandExponents = 64;
constexpr int kTermFractionBits = 23;         ///< With a band's shifts and 2^40 rows, a sum stays below 2^127.
constexpr int kBinShift = kFractionBits - 5;  ///< 32 bins for each power of two.
constexpr int64_t kBins = kInfinityBits >> kBinShift;
constexpr int64_t kClustersInAPiece = 1 << 14;
constexpr int64_t kListedForEachReason = 12;

uint64_t leading_bits(uint64_t distance_bits) { return distance_bits << 1 & ~kRowMask; }
double distance_in(uint64_t key) { return std::bit_cast<double>((key & ~kRowMask) >> 1); }
int64_t row_in(uint64_t key) { return static_cast<int64_t>(~key & kRowMask); }

template <size_t N>
inline void keep_greatest(std::array<uint64_t, N>& kept, uint64_t key) {
  if (key <= kept.back()) [[likely]]
    return;
  for (uint64_t& place : kept) {
    if (key > place) std::swap(key, place);
  }
}

template <class T, class Merge>
void merge_items(T* own, std::string_view others, const Merge& merge) {
  for (size_t index = 0; index < others.size() / sizeof(T); ++index) {
    T other;
    std::memcpy(static_cast<void*>(&other), &others[index * sizeof(T)], sizeof(T));
    merge(own[index], other);
  }
}

template <class T>
std::string_view bytes_in(std::span<const T> items) {
  return {reinterpret_cast<const char*>(items.data()), items.size_bytes()};
}

}  // namespace

int DistanceTally::Cluster::band() const {
  return static_cast<int>(outlying[0] >> (kFractionBits + 1)) / kBandExponents;
}

auto DistanceTally::Cluster::sums_in(int higher_band) const -> std::array<Sum, 2> {
  if (higher_band == band()) return sums;
  return {0, higher_band == band() + 1 ? sums[0] : 0};
}

double DistanceTally::Cluster::mean() const {
  if (rows == 0) return std::numeric_limits<double>::quiet_NaN();
  const double sum = static_cast<double>(sums[0]) + std::ldexp(static_cast<double>(sums[1]), -kBandExponents);
  return std::ldexp(sum / static_cast<double>(rows), band() * kBandExponents - kExponentBias - kTermFractionBits);
}

inline void DistanceTally::Cluster::add(int64_t row, uint64_t distance_bits) {
  const auto exponent = static_cast<int>(distance_bits >> kFractionBits);
  const int own_band = exponent / kBandExponents;
  if (own_band > band()) sums = sums_in(own_band);
  const uint64_t low_row_first = ~static_cast<uint64_t>(row) & kRowMask;
  keep_greatest(outlying, leading_bits(distance_bits) | low_row_first);
  keep_greatest(typical, (~leading_bits(distance_bits) & ~kRowMask) | low_row_first);
  ++rows;
  if (const int below = band() - own_band; below < 2 && exponent > 0) {
    constexpr uint64_t kOne = uint64_t{1} << kTermFractionBits;
    const uint64_t term = kOne | (distance_bits >> (kFractionBits - kTermFractionBits) & (kOne - 1));
    sums[below] += Sum{term} * (uint64_t{1} << exponent % kBandExponents);
  }
}

void DistanceTally::Cluster::merge(const Cluster& other) {
  const int top = std::max(band(), other.band());
  const auto own = sums_in(top);
  const auto added = other.sums_in(top);
  sums = {own[0] + added[0], own[1] + added[1]};
  rows += other.rows;
  for (const uint64_t key : other.typical) keep_greatest(typical, key);
  for (const uint64_t key : other.outlying) keep_greatest(outlying, key);
}

DistanceTally::DistanceTally(int64_t clusters) : clusters_(clusters), bins_(kBins) {}

int64_t DistanceTally::memory_for(int64_t clusters) {
  return clusters * int64_t{sizeof(Cluster) + sizeof(double)} + kBins * int64_t{sizeof(int64_t)};
}

void DistanceTally::add(int64_t first, std::span<const int32_t> labels, std::span<const double> distances) {
  constexpr size_t kRowsAhead = 16;  // Many clusters do not fit in the cache.
  const std::span clusters(clusters_);
  for (size_t index = 0; index < labels.size(); ++index) {
    const auto coming = static_cast<size_t>(labels[std::min(index + kRowsAhead, labels.size() - 1)]);
    if (coming < clusters.size()) {
      __builtin_prefetch(&clusters[coming].sums);
      __builtin_prefetch(&clusters[coming].outlying.back());
    }
    const auto bits = std::bit_cast<uint64_t>(distances[index]);
    if (static_cast<size_t>(labels[index]) >= clusters.size() || bits >= kInfinityBits) continue;
    clusters[labels[index]].add(first + static_cast<int64_t>(index), bits);
    ++bins_[bits >> kBinShift];
  }
}

int64_t DistanceTally::pieces() const { return 1 + ceil_div<int64_t>(std::ssize(clusters_), kClustersInAPiece); }

std::string_view DistanceTally::piece(int64_t index) const {
  if (index == 0) return bytes_in(std::span(bins_));
  const auto rest = std::span(clusters_).subspan((index - 1) * kClustersInAPiece);
  return bytes_in(rest.first(std::min<size_t>(rest.size(), kClustersInAPiece)));
}

void DistanceTally::merge(int64_t index, std::string_view other_piece) {
  if (index == 0) return merge_items(bins_.data(), other_piece, [](int64_t& own, int64_t other) { own += other; });
  merge_items(&clusters_[(index - 1) * kClustersInAPiece], other_piece,
              [](Cluster& own, const Cluster& other) { own.merge(other); });
}

std::vector<ListedCluster> DistanceTally::choose_listed(std::span<const int64_t> counts,
                                                        std::span<const double> means) const {
  const bool lists_all = std::ssize(counts) <= kMostListed;
  std::vector<ListedCluster> listed;
  std::set<int64_t> taken;
  /// Lists the clusters with the highest scores, of equals the first. A cluster with NaN is no candidate.
  const auto list = [&](const char* reason, const auto& score) {
    std::set<std::pair<double, int64_t>> best;
    for (int64_t cluster = 0; cluster < std::ssize(counts); ++cluster) {
      if (std::isnan(score(cluster)) || taken.contains(cluster)) continue;
      best.emplace(-score(cluster), cluster);
      if (std::ssize(best) > (lists_all ? kMostListed : kListedForEachReason)) best.erase(std::prev(best.end()));
    }
    for (const auto& [negated, cluster] : best) {
      listed.push_back({cluster, reason});
      taken.insert(cluster);
    }
  };
  const auto size = [&](int64_t cluster) { return static_cast<double>(counts[cluster]); };
  list(lists_all ? "" : "largest", size);
  if (lists_all) return listed;

  constexpr double kNone = std::numeric_limits<double>::quiet_NaN();
  constexpr int64_t kFewestForASpread = 3;
  const auto spread = [&](int64_t cluster) {
    return clusters_[cluster].rows < kFewestForASpread ? kNone : means[cluster];
  };
  list("smallest", [&](int64_t cluster) { return counts[cluster] > 0 ? -size(cluster) : kNone; });
  list("widest", spread);
  list("tightest", [&](int64_t cluster) { return -spread(cluster); });
  list("farthest row", [&](int64_t cluster) {
    return clusters_[cluster].rows > 0 ? distance_in(clusters_[cluster].outlying[0]) : kNone;
  });
  return listed;
}

Profile DistanceTally::profile(std::span<const int64_t> counts) const {
  Profile profile;
  profile.mean_distances.resize(clusters_.size());
  std::ranges::transform(clusters_, profile.mean_distances.begin(), &Cluster::mean);
  profile.listed = choose_listed(counts, profile.mean_distances);
  for (const auto& [index, reason] : profile.listed) {
    const Cluster& cluster = clusters_[index];
    for (const uint64_t key : cluster.typical) {
      if (key != 0) profile.typical.push_back({index, row_in(key), distance_in(~key), {}});
    }
    for (const uint64_t key : cluster.outlying) {
      if (key != 0) profile.outlying.push_back({index, row_in(key), distance_in(key), {}});
    }
  }
  const auto edge = [](int64_t bin) { return std::bit_cast<double>(bin << kBinShift); };
  for (int64_t bin = 0; bin < kBins; ++bin) {
    if (bins_[bin] > 0) profile.histogram.push_back({edge(bin), edge(bin + 1), bins_[bin]});
  }
  return profile;
}

}  // namespace flashkmeans::io
