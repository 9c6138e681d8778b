// Float32 vectors and their 8-bit codes, with the same bits on every back end.
//
// A step on one vector is written once, against `Lanes`: a warp on a GPU, a loop on the CPU. Item i goes to lane
// i mod 32 in every loop, so a lane may read what it wrote in an earlier one.
#pragma once

#include "base/distance.hpp"

namespace flashkmeans::minibatch {

/// Vectors are padded with zeros to a multiple of 16 dimensions, and walked four at a time.
FK_PORTABLE int32_t quads_for(int32_t dims) { return round_up(dims, 16) / 4; }

struct alignas(16) Quad {
  float x, y, z, w;

  friend FK_PORTABLE Quad operator+(Quad a, Quad b) { return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w}; }
  friend FK_PORTABLE Quad operator-(Quad a, Quad b) { return {a.x - b.x, a.y - b.y, a.z - b.z, a.w - b.w}; }
  friend FK_PORTABLE Quad operator*(Quad a, float b) { return {a.x * b, a.y * b, a.z * b, a.w * b}; }
};

FK_PORTABLE float dot(Quad a, Quad b) { return (a.x * b.x + a.y * b.y) + (a.z * b.z + a.w * b.w); }

FK_PORTABLE double wide_square(Quad a) {
  const auto square = [](double value) { return value * value; };
  return (square(a.x) + square(a.y)) + (square(a.z) + square(a.w));
}

struct SerialLanes {
  [[nodiscard]] static bool leads() { return true; }
  /// Lanes that read a value must pass this before the leader writes it.
  static void meet() {}

  template <class Body>
  static void each(int count, Body body) {
    for (int i = 0; i < count; ++i) body(i);
  }

  template <class Term>
  static auto sum(int count, Term term) {
    decltype(term(0)) lanes[kLanes] = {};
    for (int i = 0; i < count; ++i) lanes[i % kLanes] += term(i);
    for (int width = kLanes / 2; width > 0; width /= 2) {
      for (int lane = 0; lane < width; ++lane) lanes[lane] += lanes[lane + width];
    }
    return lanes[0];
  }

  /// Of values that are not negative.
  template <class Term>
  static float largest(int count, Term term) {
    float most = 0;
    for (int i = 0; i < count; ++i) most = greater(most, term(i));
    return most;
  }
};

/// A vector is about `step` times its code. `bias` is `step` times the code's squared length.
struct alignas(8) CodeTerms {
  float step;
  float bias;
};

/// Makes a candidate farther than any real one.
constexpr float kAbsentBias = 0x1p126F;

struct Codes {
  uint32_t* words = nullptr;  ///< One for each quad.
  CodeTerms* terms = nullptr;

  [[nodiscard]] FK_PORTABLE Codes from(int64_t index, int32_t quads) const {
    return {words + index * quads, terms + index};
  }
};

/// Rounds the vector `value(quad)` to whole numbers from -127 to 127, as the first of `out`.
template <class Lanes, class Value>
FK_PORTABLE void encode(Lanes lanes, int32_t quads, Value value, Codes out) {
  const float largest = greater(0x1p-70F, lanes.largest(quads, [&](int quad) {
    const Quad v = value(quad);
    return greater(greater(fabsf(v.x), fabsf(v.y)), greater(fabsf(v.z), fabsf(v.w)));
  }));
  const float factor = 127 / largest;
  const int32_t square = lanes.sum(quads, [&](int quad) {
    constexpr float kRounder = 0x1.8p23F;
    const auto whole = [](float scaled) {
      return bits_as<int32_t>(scaled + kRounder) - bits_as<int32_t>(float{kRounder});
    };
    const Quad v = value(quad) * factor;
    const int32_t x = whole(v.x);
    const int32_t y = whole(v.y);
    const int32_t z = whole(v.z);
    const int32_t w = whole(v.w);
    out.words[quad] = (x & 0xffU) | (y & 0xffU) << 8 | (z & 0xffU) << 16 | static_cast<uint32_t>(w) << 24;
    return x * x + y * y + z * z + w * w;
  });
  const float step = largest * (1.0F / 127);
  if (lanes.leads()) *out.terms = {step, step * static_cast<float>(square)};
}

}  // namespace flashkmeans::minibatch
