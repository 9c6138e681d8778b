// The 8-bit searches of mini-batch training.
//
// Tile: 128 queries x 128 candidates, 128 dimensions a stage. A block of 8 warps takes one tile of queries through
//   all candidates of its group; a warp has 16 queries. Two blocks share a multiprocessor.
// Roles: every thread copies, two stages ahead, and multiplies. Queries of up to 384 dimensions are copied once.
// Barriers: one for each stage, after which the stage before it may be overwritten.
#include "common/dependent_launch.cuh"
#include "minibatch/minibatch.hpp"
#include "ptx/async.cuh"
#include "ptx/int8.cuh"

namespace flashkmeans::kernels {
namespace {

using minibatch::CentroidSearch;
using minibatch::Codes;
using minibatch::CodeTerms;
using minibatch::GroupSearch;
using minibatch::kNoKey;

constexpr int kThreads = 256;
constexpr int kTileBytes = kSearchTile * ptx::kCodeRowBytes;
constexpr int kStageQuads = ptx::kCodeRowBytes / 4;
constexpr unsigned kAllLanes = 0xffffffffU;

template <CodeProduct kProduct>
constexpr int kStages = kProduct == CodeProduct::mma_unstaged || kProduct == CodeProduct::plain ? 1 : 3;

template <CodeProduct kProduct>
int shared_bytes(int32_t quads) {
  constexpr int kCount = kStages<kProduct>;
  return kCount * (kTileBytes + kSearchTile * static_cast<int>(sizeof(CodeTerms))) +
         lesser(kCount, ceil_div(quads, kStageQuads)) * kTileBytes;
}

/// The first of the two queries whose scores this thread holds. The second is 8 further on.
__device__ __forceinline__ int own_place() { return static_cast<int>(threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4); }

/// The least key of each of this thread's buckets, for both of its queries.
template <int kBuckets>
struct BucketMinima {
  static constexpr int kOwn = kBuckets / 4;
  int32_t keys[2][kOwn];

  __device__ __forceinline__ void clear() {
#pragma unroll
    for (int i = 0; i < kOwn; ++i) keys[0][i] = keys[1][i] = kNoKey;
  }

  /// Takes candidates 64 * kHalf and the 63 after it, of the tile whose first has the place `first`.
  template <int kHalf>
  __device__ __forceinline__ void add(const int32_t (&products)[64], const CodeTerms (&queries)[2], const float4* terms,
                                      int32_t first) {
    const int thread = static_cast<int>(threadIdx.x) % 4;
#pragma unroll
    for (int slot = 0; slot < kOwn; slot += 2) {
      int32_t least[2][2] = {{kNoKey, kNoKey}, {kNoKey, kNoKey}};
#pragma unroll
      for (int eight = 8 * kHalf + slot / 2; eight < 8 * kHalf + 8; eight += kOwn / 2) {
        const float4 two = terms[4 * eight + thread];
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const CodeTerms candidate = i % 2 == 0 ? CodeTerms{two.x, two.y} : CodeTerms{two.z, two.w};
          const int32_t key =
              minibatch::key_of(code_distance(products[4 * eight + i], queries[i / 2], candidate), 8 * eight + i % 2);
          least[i / 2][i % 2] = eight < 8 * kHalf + kOwn / 2 ? key : min(key, least[i / 2][i % 2]);
        }
      }
#pragma unroll
      for (int i = 0; i < 4; ++i)
        keys[i / 2][slot + i % 2] = min(keys[i / 2][slot + i % 2], least[i / 2][i % 2] + first + 2 * thread);
    }
  }

  /// Removes a query's least key and gives it to its four threads.
  __device__ __forceinline__ int32_t take_least(int query) {
    int32_t least = kNoKey;
#pragma unroll
    for (const int32_t key : keys[query]) least = min(least, key);
    least = min(least, __shfl_xor_sync(kAllLanes, least, 1));
    least = min(least, __shfl_xor_sync(kAllLanes, least, 2));
#pragma unroll
    for (int32_t& key : keys[query]) key = key == least ? kNoKey : key;
    return least;
  }
};

/// `query_at(place)` numbers the tile's queries. `flush(first)` takes the minima of the candidates from `first` on.
template <CodeProduct kProduct, int kBuckets, class QueryAt, class Flush>
__device__ __forceinline__ void score_tile(int32_t quads, Codes queries, QueryAt query_at, Codes candidates,
                                           int32_t count, BucketMinima<kBuckets>& minima, Flush flush) {
  constexpr int kCount = kStages<kProduct>;
  constexpr int kCopies = kSearchTile * 8 / kThreads;
  extern __shared__ __align__(1024) std::byte shared[];
  auto* terms = reinterpret_cast<CodeTerms*>(shared);
  const uint32_t candidate_stages = ptx::shared_address(shared) + kCount * kSearchTile * sizeof(CodeTerms);
  const uint32_t query_stages = candidate_stages + kCount * kTileBytes;
  const int depth = ceil_div(quads, kStageQuads);
  const bool keeps_queries = depth <= kCount;
  const int thread = static_cast<int>(threadIdx.x);

  int32_t copied_queries[kCopies];
#pragma unroll
  for (int i = 0; i < kCopies; ++i) copied_queries[i] = query_at(thread / 8 + i * kThreads / 8);
  int copy_first = 0;
  int copy_part = 0;
  int copy_stage = 0;
  const auto copy_next = [&] {
    if (copy_first < count) {
      const int quad = copy_part * kStageQuads + thread % 8 * 4;
      const uint32_t to = ptx::swizzled(thread / 8, thread % 8);
      const int safe_quad = quad < quads ? quad : 0;
#pragma unroll
      for (int i = 0; i < kCopies; ++i) {
        const int candidate = copy_first + thread / 8 + i * kThreads / 8;
        const uint32_t row = to + i * kThreads / 8 * ptx::kCodeRowBytes;
        ptx::stage_piece(candidate_stages + copy_stage * kTileBytes + row,
                         candidates.words + int64_t{min(candidate, count - 1)} * quads + safe_quad,
                         quad < quads && candidate < count);
        if (!keeps_queries || copy_first == 0)
          ptx::stage_piece(query_stages + copy_stage * kTileBytes + row,
                           queries.words + int64_t{copied_queries[i]} * quads + safe_quad, quad < quads);
      }
      if (copy_part == 0 && thread < kSearchTile) {
        CodeTerms* own = terms + copy_first / kSearchTile % kCount * kSearchTile + thread;
        if (copy_first + thread >= count) {
          *own = {1, minibatch::kAbsentBias};
        } else {
          ptx::stage_pair(own, candidates.terms + copy_first + thread);
        }
      }
      copy_part = copy_part + 1 == depth ? 0 : copy_part + 1;
      copy_first += copy_part == 0 ? kSearchTile : 0;
      copy_stage = copy_stage + 1 == kCount ? 0 : copy_stage + 1;
    }
    ptx::close_stage();
  };
#pragma unroll 1
  for (int ahead = 1; ahead < kCount; ++ahead) copy_next();

  const CodeTerms own[2] = {queries.terms[query_at(own_place())], queries.terms[query_at(own_place() + 8)]};
  minima.clear();
  int stage = 0;
  int32_t products[64] = {};
#pragma unroll 1
  for (int first = 0; first < count; first += kSearchTile) {
#pragma unroll 1
    for (int part = 0; part < depth; ++part, stage = stage + 1 == kCount ? 0 : stage + 1) {
      if constexpr (kCount == 1) {
        __syncthreads();
        copy_next();
      }
      ptx::wait_for_stages<kCount == 1 ? 0 : kCount - 2>();
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
      if constexpr (kProduct == CodeProduct::wgmma) ptx::fence_async_proxy();
#endif
      __syncthreads();
      if constexpr (kCount > 1) copy_next();
      const uint32_t rows = query_stages + (keeps_queries ? part : stage) * kTileBytes;
      if constexpr (kProduct == CodeProduct::wgmma) {
        ptx::multiply_codes_by_warpgroup(products, rows, candidate_stages + stage * kTileBytes, part > 0);
      } else if constexpr (kProduct == CodeProduct::plain) {
        ptx::multiply_codes_plainly(products, rows, candidate_stages + stage * kTileBytes, part > 0);
      } else {
        ptx::multiply_codes_by_warp(products, rows, candidate_stages + stage * kTileBytes, part > 0);
      }
    }
    const auto* tile_terms = reinterpret_cast<const float4*>(terms + first / kSearchTile % kCount * kSearchTile);
    const int place = first % minibatch::kKeyedPlaces;
    minima.template add<0>(products, own, tile_terms, place);
    if (first + kSearchTile / 2 < count) minima.template add<1>(products, own, tile_terms, place);
    if (place + kSearchTile == minibatch::kKeyedPlaces || first + kSearchTile >= count) flush(first - place);
  }
}

template <CodeProduct kProduct>
__global__ __launch_bounds__(kThreads, kProduct == CodeProduct::wgmma
                                           ? 2
                                           : 1) void search_groups_kernel(const __grid_constant__ GroupSearch search) {
  ptx::take_turn();
  const int32_t first = static_cast<int32_t>(blockIdx.x) * kSearchTile;
  BucketMinima<minibatch::kGroupBuckets> minima;
  score_tile<kProduct>(
      search.quads, search.queries, [&](int place) { return min(first + place, search.count - 1); }, search.centres,
      search.groups, minima, [](int /*first*/) {});
#pragma unroll 1
  for (int probe = 0; probe < search.probes; ++probe) {
    const int32_t keys[2] = {minima.take_least(0), minima.take_least(1)};
    const int query = static_cast<int>(threadIdx.x) % 4;
    const int32_t row = first + own_place() + 8 * query;
    const int32_t key = query == 0 ? keys[0] : keys[1];
    if (query < 2 && row < search.count)
      search.found[row * search.probes + probe] = key < kNoKey ? key & (minibatch::kKeyedPlaces - 1) : -1;
  }
}

template <CodeProduct kProduct>
__global__ __launch_bounds__(kThreads, kProduct == CodeProduct::wgmma ? 2 : 1) void search_centroids_kernel(
    const __grid_constant__ CentroidSearch search, const SortedPairs sorted) {
  ptx::take_turn();
  const auto block = static_cast<int32_t>(blockIdx.x);
  const int32_t even_group = block % search.probes;
  const int32_t even_first = block / search.probes * kSearchTile;
  const PairTile tile = search.probed != nullptr ? sorted.tiles[block]
                                                 : PairTile{even_first, min(kSearchTile, search.rows - even_first),
                                                            search.begin(even_group), search.begin(even_group + 1)};
  if (tile.count == 0) return;
  const auto pair_at = [&](int place) {
    const int32_t index = tile.first + min(place, tile.count - 1);
    return search.probed != nullptr ? sorted.pairs[index] : index * search.probes + even_group;
  };
  BucketMinima<minibatch::kCentroidBuckets> minima;
  minibatch::Match match;
  const int query = static_cast<int>(threadIdx.x) % 4;
  score_tile<kProduct>(
      search.quads, search.queries,
      [&](int place) { return search.query_per_pair ? pair_at(place) : pair_at(place) / search.probes; },
      search.candidates.from(tile.begin, search.quads), tile.end - tile.begin, minima,
      [&](int first) {
        const int32_t least[2] = {minima.take_least(0), minima.take_least(1)};
        const int32_t next[2] = {minima.take_least(0), minima.take_least(1)};
        match.add(tile.begin + first, query == 0 ? least[0] : least[1], query == 0 ? next[0] : next[1]);
        minima.clear();
      });
  const int place = own_place() + 8 * query;
  if (query < 2 && place < tile.count) search.matches[pair_at(place)] = match;
}

template <class Visitor>
void with_product(CodeProduct product, Visitor visit) {
  using enum CodeProduct;
  if (product == wgmma) return visit(std::integral_constant<CodeProduct, wgmma>());
  if (product == mma) return visit(std::integral_constant<CodeProduct, mma>());
  if (product == plain) return visit(std::integral_constant<CodeProduct, plain>());
  visit(std::integral_constant<CodeProduct, mma_unstaged>());
}

template <CodeProduct kProduct, class... Parameters>
void launch_search(const Launch& launch, void (*kernel)(Parameters...), int32_t blocks, int32_t quads,
                   const std::type_identity_t<Parameters>&... arguments) {
  cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                       shared_bytes<kProduct>(kStages<kProduct> * kStageQuads));
  launch_dependent(launch, kernel, {dim3(blocks), kThreads, shared_bytes<kProduct>(quads)}, arguments...);
}

}  // namespace

void search_groups(const Launch& launch, const GroupSearch& search, CodeProduct product) {
  with_product(product, [&]<class Product>(Product) {
    launch_search<Product::value>(launch, search_groups_kernel<Product::value>, ceil_div(search.count, kSearchTile),
                                  search.quads, search);
  });
}

void search_centroids(const Launch& launch, const CentroidSearch& search, const SortedPairs& sorted,
                      CodeProduct product) {
  const int32_t blocks = search.probed != nullptr
                             ? SortedPairs::most_tiles(int64_t{search.rows} * search.probes, search.groups)
                             : ceil_div(search.rows, kSearchTile) * search.probes;
  with_product(product, [&]<class Product>(Product) {
    launch_search<Product::value>(launch, search_centroids_kernel<Product::value>, blocks, search.quads, search,
                                  sorted);
  });
}

}  // namespace flashkmeans::kernels
