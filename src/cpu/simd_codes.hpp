// Products of 8-bit codes, in float32 lanes that each hold one query. See kernels.hpp.
#pragma once

#include "cpu/simd_rows.hpp"

namespace flashkmeans::cpu {

template <class Isa>
struct SimdCodes {
  static void score(const CodeJob& job) {
    const int depth = 4 * job.quads;
    float* panel = job.scratch + int64_t{depth} * kTileRows;
    float factors[kTileRows] = {};
    float squares[kTileRows] = {};
    for (size_t lane = 0; lane < job.picks.size(); ++lane) {
      const minibatch::CodeTerms terms = job.queries.terms[job.picks[lane]];
      factors[lane] = -2 * terms.step;
      squares[lane] = terms.step * terms.bias;
    }
    transpose_queries(job);
    for (int i = 0; i < job.buckets * kTileRows; ++i) job.minima[i] = minibatch::kNoKey;

    for (int first = 0; first < job.count; first += kPanel) {
      const int count = lesser(kPanel, job.count - first);
      const auto* codes = reinterpret_cast<const int8_t*>(job.candidates.words + int64_t{first} * job.quads);
      widen(codes, count * depth, panel);
      for (int i = count * depth; i < kPanel * depth; ++i) panel[i] = 0;
      Ints products[kPanel][kVectors] = {};
      for (int dim = 0; dim < depth; dim += kExactDims)
        multiply(job.scratch + int64_t{dim} * kTileRows, panel + dim, depth, lesser(kExactDims, depth - dim), products);
      for (int c = 0; c < count; ++c) {
        const minibatch::CodeTerms terms = job.candidates.terms[first + c];
        int32_t* bucket = job.minima + ((first + c) & (job.buckets - 1)) * kTileRows;
        for (int v = 0; v < kVectors; ++v) {
          const Floats partial = Isa::fma(__builtin_convertvector(products[c][v], Floats),
                                          load<Floats>(factors + v * kWidth), terms.bias - Floats{});
          const Floats distance = Isa::fma(partial, terms.step - Floats{}, load<Floats>(squares + v * kWidth));
          const Ints key = (load<Ints>(&distance) & -minibatch::kKeyedPlaces) | (first + c);
          const Ints least = load<Ints>(bucket + v * kWidth);
          Rows::store(bucket + v * kWidth, key < least ? key : least);
        }
      }
    }
  }

 private:
  using Rows = SimdRows<Isa>;
  using Floats = typename Isa::Floats;
  using Ints = decltype(Floats{} < Floats{});
  static constexpr int kWidth = sizeof(Floats) / sizeof(float);
  static constexpr int kVectors = Isa::kRowVectors;
  static constexpr int kTileRows = kVectors * kWidth;
  static constexpr int kPanel = Isa::kPanelCentroids;
  static constexpr int kExactDims = 1024;  // So many products of codes add up to less than 2^24.

  template <class Vector, class T>
  static Vector load(const T* from) {
    return Rows::template load<Vector>(from);
  }

  static void widen(const int8_t* __restrict codes, int count, float* __restrict out) {
    for (int i = 0; i < count; ++i) out[i] = codes[i];
  }

  /// Whole words are moved one by one, and their bytes taken apart in vectors.
  static void transpose_queries(const CodeJob& job) {
    for (int lane = 0; lane < kTileRows; ++lane) {
      const uint32_t* words =
          job.queries.words + int64_t{job.picks[lesser<size_t>(lane, job.picks.size() - 1)]} * job.quads;
      for (int64_t quad = 0; quad < job.quads; ++quad)
        Rows::store(job.scratch + 4 * quad * kTileRows + lane, words[quad]);
    }
    for (int64_t quad = 0; quad < job.quads; ++quad) {
      for (int v = 0; v < kVectors; ++v) {
        float* out = job.scratch + 4 * quad * kTileRows + v * kWidth;
        const Ints words = load<Ints>(out);
        for (int byte = 0; byte < 4; ++byte)
          Rows::store(out + byte * kTileRows, __builtin_convertvector(words << (24 - 8 * byte) >> 24, Floats));
      }
    }
  }

  static void multiply(const float* tile, const float* panel, int64_t depth, int dims,
                       Ints (&products)[kPanel][kVectors]) {
    Floats sums[kPanel][kVectors] = {};
    for (int dim = 0; dim < dims; ++dim, tile += kTileRows) {
#pragma GCC unroll 12
      for (int c = 0; c < kPanel; ++c) {
        const Floats value = panel[c * depth + dim] - Floats{};
#pragma GCC unroll 4
        for (int v = 0; v < kVectors; ++v)
          sums[c][v] = Isa::multiply_add(load<Floats>(tile + v * kWidth), value, sums[c][v]);
      }
    }
#pragma GCC unroll 12
    for (int c = 0; c < kPanel; ++c) {
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) products[c][v] += __builtin_convertvector(sums[c][v], Ints);
    }
  }
};

}  // namespace flashkmeans::cpu
