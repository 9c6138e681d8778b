#include "cpu/minibatch_ops.hpp"

#include <array>
#include <numeric>

#include "base/arena.hpp"
#include "cpu/parallel.hpp"

namespace flashkmeans::cpu {
namespace {

using minibatch::CentroidSearch;
using minibatch::GroupSearch;
using minibatch::kKeyedPlaces;
using minibatch::kNoKey;

constexpr int kMostTileRows = 32;
using TileNumbers = std::array<int32_t, kMostTileRows>;
using Minima = std::array<int32_t, size_t{minibatch::kGroupBuckets} * kMostTileRows>;

class CpuMiniBatchOps final : public engine::MiniBatchOps {
 public:
  CpuMiniBatchOps(ThreadPool& pool, const Kernels& kernels) : pool_(pool), kernels_(kernels) {}

  void for_each(int64_t items, int32_t quads, const minibatch::Step& step) override {
    std::visit(
        [&]<class Step>(const Step& own) {
          for_each_item(pool_, pool_.size(), items, int64_t{16} * quads, [&own](int64_t item, int64_t /*slot*/) {
            if constexpr (minibatch::kTakesLanes<Step>) {
              own(item, minibatch::SerialLanes{});
            } else {
              own(item);
            }
          });
        },
        step);
  }

  [[nodiscard]] size_t search_scratch(int32_t quads, int64_t pairs) const override {
    return carve(nullptr, quads, pairs).bytes;
  }

  void search(const GroupSearch& search, Kernel /*kernel*/, void* scratch) override {
    const Scratch space = carve(scratch, search.quads, 0);
    const int tile = kernels_.tile_rows;
    for_each_item(pool_, pool_.size(), ceil_div(search.count, tile), int64_t{search.groups + 64} * search.quads * 8,
                  [&](int64_t item, int64_t slot) {
                    const auto first = static_cast<int32_t>(item) * tile;
                    const int count = std::min(tile, search.count - first);
                    TileNumbers picks;
                    Minima minima;
                    std::iota(picks.begin(), picks.end(), first);
                    kernels_.score_codes({search.quads, search.queries, std::span(picks).first(count), search.centres,
                                          search.groups, minibatch::kGroupBuckets, minima.data(),
                                          space.floats + slot * space.slot_floats});
                    TileNumbers keys;
                    keys.fill(INT32_MIN);
                    for (int probe = 0; probe < search.probes; ++probe) {
                      keys = least_above(minima, minibatch::kGroupBuckets, keys);
                      for (int lane = 0; lane < count; ++lane)
                        search.found[(first + lane) * search.probes + probe] =
                            keys[lane] < kNoKey ? keys[lane] & (kKeyedPlaces - 1) : -1;
                    }
                  });
  }

  void search(const CentroidSearch& search, Kernel /*kernel*/, void* scratch) override {
    const int32_t pairs = search.rows * search.probes;
    const Scratch space = carve(scratch, search.quads, pairs);
    const auto group_of = [&](int32_t pair) {
      return search.probed != nullptr ? search.probed[pair] : pair % search.probes;
    };
    // Entry g + 1 starts as the beginning of group g, and moves to its end as pairs are placed.
    int32_t* starts = space.starts;
    std::fill_n(starts, search.groups + 2, 0);
    for (int32_t pair = 0; pair < pairs; ++pair) starts[group_of(pair) + 2] += group_of(pair) >= 0 ? 1 : 0;
    std::partial_sum(starts, starts + search.groups + 2, starts);
    for (int32_t pair = 0; pair < pairs; ++pair) {
      if (group_of(pair) >= 0) space.pairs[starts[group_of(pair) + 1]++] = pair;
    }
    const int tile = kernels_.tile_rows;
    space.first_tiles[0] = 0;
    for (int32_t group = 0; group < search.groups; ++group)
      space.first_tiles[group + 1] = space.first_tiles[group] + ceil_div(starts[group + 1] - starts[group], tile);

    for_each_item(
        pool_, pool_.size(), space.first_tiles[search.groups], int64_t{search.even_size() + 32} * search.quads * 8,
        [&](int64_t item, int64_t slot) {
          const auto group = static_cast<int32_t>(
              std::upper_bound(space.first_tiles, space.first_tiles + search.groups, item) - space.first_tiles - 1);
          const auto first = static_cast<int32_t>(starts[group] + (item - space.first_tiles[group]) * tile);
          match_tile(search, group,
                     {space.pairs + first, static_cast<size_t>(std::min(tile, starts[group + 1] - first))},
                     space.floats + slot * space.slot_floats);
        });
  }

 private:
  struct Scratch {
    int64_t slot_floats;
    float* floats;
    int32_t* starts;
    int32_t* first_tiles;
    int32_t* pairs;
    size_t bytes;
  };

  [[nodiscard]] Scratch carve(void* memory, int32_t quads, int64_t pairs) const {
    Arena arena(memory);
    const int64_t slot_floats = int64_t{4} * quads * (kernels_.tile_rows + kernels_.panel_centroids);
    return {slot_floats,
            arena.take<float>(slot_floats * pool_.size()),
            arena.take<int32_t>(minibatch::kMostGroups + 2),
            arena.take<int32_t>(minibatch::kMostGroups + 1),
            arena.take<int32_t>(pairs),
            arena.used()};
  }

  /// Keys differ by their places, so this goes through them in order.
  [[nodiscard]] TileNumbers least_above(const Minima& minima, int buckets, const TileNumbers& floors) const {
    const int tile = kernels_.tile_rows;
    TileNumbers least;
    least.fill(kNoKey);
    for (int bucket = 0; bucket < buckets; ++bucket) {
      for (int lane = 0; lane < tile; ++lane) {
        const int32_t key = minima[bucket * tile + lane];
        least[lane] = std::min(least[lane], key > floors[lane] ? key : kNoKey);
      }
    }
    return least;
  }

  void match_tile(const CentroidSearch& search, int32_t group, std::span<const int32_t> pairs, float* scratch) const {
    TileNumbers picks;
    TileNumbers lowest;
    Minima minima;
    lowest.fill(INT32_MIN);
    for (size_t lane = 0; lane < pairs.size(); ++lane) {
      picks[lane] = search.query_per_pair ? pairs[lane] : pairs[lane] / search.probes;
      search.matches[pairs[lane]] = {};
    }
    for (int32_t first = search.begin(group), end = search.begin(group + 1); first < end; first += kKeyedPlaces) {
      kernels_.score_codes({search.quads, search.queries, std::span(picks).first(pairs.size()),
                            search.candidates.from(first, search.quads), std::min(kKeyedPlaces, end - first),
                            minibatch::kCentroidBuckets, minima.data(), scratch});
      const TileNumbers least = least_above(minima, minibatch::kCentroidBuckets, lowest);
      const TileNumbers next = least_above(minima, minibatch::kCentroidBuckets, least);
      for (size_t lane = 0; lane < pairs.size(); ++lane)
        search.matches[pairs[lane]].add(first, least[lane], next[lane]);
    }
  }

  ThreadPool& pool_;
  const Kernels& kernels_;
};

}  // namespace

std::unique_ptr<engine::MiniBatchOps> make_minibatch_ops(ThreadPool& pool, const Kernels& kernels) {
  return std::make_unique<CpuMiniBatchOps>(pool, kernels);
}

}  // namespace flashkmeans::cpu
