// One level of the beam search, a warp for each row. For one parent at a time each lane scores eight codes, from rows
// of the pair table that stay in L2. The best so far lie sorted across the lanes, and the few that beat the worst of
// them are inserted one by one.
#include "quantize/lanes.cuh"
#include "quantize/quantize.hpp"

namespace flashkmeans::kernels {
namespace {

constexpr int kBeamThreads = 128;
constexpr int kRun = 4;  // Adjacent codes of one lane.
constexpr int kRuns = 2;

struct Candidate {
  float score;
  uint32_t name;  ///< The parent times 2^16, plus the code.

  __device__ bool operator<(const Candidate& other) const {
    return score < other.score || (score == other.score && name < other.name);
  }
  [[nodiscard]] __device__ Candidate of_lane(int lane) const {
    return {__shfl_sync(kWholeWarp, score, lane), __shfl_sync(kWholeWarp, name, lane)};
  }
};

/// Place p is in slot p / 32 of lane p mod 32.
template <int kSlots>
struct Ranking {
  Candidate slots[kSlots];

  __device__ __forceinline__ void insert(Candidate next) {
    const int lane = WholeWarp::lane();
#pragma unroll
    for (int slot = kSlots - 1; slot >= 0; --slot) {
      const Candidate passed = lane == kLanes - 1 && slot > 0 ? slots[greater(slot - 1, 0)] : slots[slot];
      const Candidate before = passed.of_lane((lane + kLanes - 1) % kLanes);
      if (next < slots[slot]) slots[slot] = (lane > 0 || slot > 0) && next < before ? before : next;
    }
  }

  [[nodiscard]] __device__ __forceinline__ float score_at(int place) const {
    float score = slots[0].score;
#pragma unroll
    for (int slot = 1; slot < kSlots; ++slot) score = place / kLanes >= slot ? slots[slot].score : score;
    return __shfl_sync(kWholeWarp, score, place % kLanes);
  }
};

template <int kSlots>
__global__ __launch_bounds__(kBeamThreads, 4) void beam_kernel(const __grid_constant__ quantize::BeamLevel level) {
  const int lane = WholeWarp::lane();
  const int64_t row = (int64_t{blockIdx.x} * kBeamThreads + threadIdx.x) / kLanes;
  if (row >= level.rows) return;
  const float infinity = bits_as<float>(0x7f800000U);

  Ranking<kSlots> best;
#pragma unroll
  for (Candidate& slot : best.slots) slot = {infinity, 0};
  float worst = infinity;
  for (int32_t parent = 0; parent < level.parents; ++parent) {
    const uint16_t* codewords = level.from.codewords + (row * level.beam + parent) * level.levels;
    const float parent_score = level.level > 0 ? level.from.scores[row * level.beam + parent] : 0;
    for (int32_t first = 0; first < level.width; first += kRuns * kLanes * kRun) {
      // A lane past the end scores the first codes again, and drops them.
      int32_t codes[kRuns];
      float4 sums[kRuns];
#pragma unroll
      for (int run = 0; run < kRuns; ++run) {
        const int32_t code = first + (run * kLanes + lane) * kRun;
        codes[run] = code < level.width ? code : 0;
        sums[run] = *reinterpret_cast<const float4*>(level.own + row * level.width + codes[run]);
      }
#pragma unroll 4
      for (int32_t earlier = 0; earlier < level.level; ++earlier) {
        const float* pairs = level.pairs + int64_t{codewords[earlier]} * level.width;
#pragma unroll
        for (int run = 0; run < kRuns; ++run) {
          const float4 terms = *reinterpret_cast<const float4*>(pairs + codes[run]);
          sums[run] = {sums[run].x + terms.x, sums[run].y + terms.y, sums[run].z + terms.z, sums[run].w + terms.w};
        }
      }
#pragma unroll
      for (int run = 0; run < kRuns; ++run) {
        const int32_t run_first = first + run * kLanes * kRun;
        const bool counts = run_first + lane * kRun < level.width;
        const float run_sums[kRun] = {sums[run].x, sums[run].y, sums[run].z, sums[run].w};
#pragma unroll
        for (int i = 0; i < kRun; ++i) {
          const float score = run_sums[i] + parent_score;
          unsigned pending = __ballot_sync(kWholeWarp, counts && score <= worst);
          while (pending != 0) {
            const int source = __ffs(static_cast<int>(pending)) - 1;
            best.insert({__shfl_sync(kWholeWarp, score, source),
                         static_cast<uint32_t>(parent << 16 | (run_first + source * kRun + i))});
            worst = best.score_at(level.kept - 1);
            pending &= (pending - 1) & __ballot_sync(kWholeWarp, score <= worst);
          }
        }
      }
    }
  }

  const float least = best.score_at(0);
#pragma unroll
  for (int slot = 0; slot < kSlots; ++slot) {
    const int32_t place = slot * kLanes + lane;
    if (place >= level.kept) continue;
    const Candidate own = best.slots[slot];
    level.to.scores[row * level.beam + place] = own.score - least;
    for (int32_t index = 0; index <= level.level; ++index)
      level.record(row, place, index, static_cast<int32_t>(own.name >> 16), static_cast<int32_t>(own.name & 0xffffU));
  }
}

template <int kSlots>
void launch_beams(const Launch& launch, const quantize::BeamLevel& level) {
  beam_kernel<kSlots><<<ceil_div(level.rows, kBeamThreads / kLanes), kBeamThreads, 0, launch.stream>>>(level);
}

}  // namespace

void extend_beams(const Launch& launch, const quantize::BeamLevel& level) {
  if (level.kept <= kLanes) return launch_beams<1>(launch, level);
  if (level.kept <= 2 * kLanes) return launch_beams<2>(launch, level);
  launch_beams<quantize::kMaxBeam / kLanes>(launch, level);
}

}  // namespace flashkmeans::kernels
