#include "cpu/quantizer_ops.hpp"

#include <algorithm>
#include <array>
#include <limits>

#include "cpu/matrix_product.hpp"
#include "cpu/widest_vectors.hpp"

namespace flashkmeans::cpu {
namespace {

using quantize::BeamLevel;
using quantize::kBeamPadding;

struct Candidate {
  float score;
  int32_t parent;
  int32_t code;
};

constexpr auto kBits = [] {
  std::array<uint32_t, kBeamPadding> bits{};
  for (int i = 0; i < kBeamPadding; ++i) bits[i] = 1U << i;
  return bits;
}();

/// Candidates come in the order that breaks ties, so a later one has to be better.
void extend_row(const BeamLevel& level, int64_t row) {
  Candidate best[quantize::kMaxBeam];
  std::fill_n(best, level.kept, Candidate{std::numeric_limits<float>::infinity(), 0, 0});
  const Candidate& worst = best[level.kept - 1];
  for (int32_t parent = 0; parent < level.parents; ++parent) {
    const uint16_t* codewords = level.from.codewords + (row * level.beam + parent) * level.levels;
    const float parent_score = level.level > 0 ? level.from.scores[row * level.beam + parent] : 0;
    for (int32_t first = 0; first < level.width; first += kBeamPadding) {
      float scores[kBeamPadding];
      const float* own = level.own + row * level.width + first;
#pragma GCC unroll 4
      for (int i = 0; i < kBeamPadding; ++i) scores[i] = own[i];
      for (int32_t earlier = 0; earlier < level.level; ++earlier) {
        const float* pairs = level.pairs + int64_t{codewords[earlier]} * level.width + first;
#pragma GCC unroll 4
        for (int i = 0; i < kBeamPadding; ++i) scores[i] += pairs[i];
      }
      uint32_t better = 0;
      const float limit = worst.score;
#pragma GCC unroll 4
      for (int i = 0; i < kBeamPadding; ++i) {
        scores[i] += parent_score;
        better |= kBits[i] & (0U - static_cast<uint32_t>(scores[i] < limit));
      }
      for (; better != 0; better &= better - 1) {
        const int index = __builtin_ctz(better);
        if (!(scores[index] < worst.score)) continue;
        int place = level.kept - 1;
        for (; place > 0 && scores[index] < best[place - 1].score; --place) best[place] = best[place - 1];
        best[place] = {scores[index], parent, first + index};
      }
    }
  }
  for (int32_t place = 0; place < level.kept; ++place) {
    level.to.scores[row * level.beam + place] = best[place].score - best[0].score;
    for (int32_t index = 0; index <= level.level; ++index)
      level.record(row, place, index, best[place].parent, best[place].code);
  }
}

class CpuQuantizerOps final : public engine::QuantizerOps {
 public:
  explicit CpuQuantizerOps(ThreadPool& pool) : pool_(pool) {}

  void for_each(int64_t rows, int32_t parts, const quantize::Step& step) override {
    std::visit([&](const auto& own) { run(rows, parts, own); }, step);
  }

  void multiply(const quantize::MatrixProduct<float>& product) override { cpu::multiply(product, &pool_); }
  void multiply(const quantize::MatrixProduct<double>& product) override { cpu::multiply(product, &pool_); }

  void extend(const BeamLevel& level) override {
    constexpr int64_t kRows = 32;
    pool_.run(ceil_div<int64_t>(level.rows, kRows), [&](int64_t task, int /*worker*/) {
      with_widest_vectors([&](auto /*bytes*/) {
        const BeamLevel own = level;
        for (int64_t row = task * kRows; row < std::min<int64_t>(own.rows, (task + 1) * kRows); ++row)
          extend_row(own, row);
      });
    });
  }

 private:
  template <class Step>
  void run(int64_t rows, int32_t parts, const Step& step) {
    constexpr bool kByPart = quantize::kStepAdds<Step>;
    const int64_t task_rows = kByPart ? rows : ceil_div(quantize::kStepTakesWarp<Step> ? 256 : 1 << 15, parts);
    pool_.run(kByPart ? parts : ceil_div(rows, task_rows), [&](int64_t task, int /*worker*/) {
      with_widest_vectors([&](auto /*bytes*/) {
        const Step own = step;  // A local copy, which the stores cannot alias.
        if constexpr (kByPart) {
          for (int64_t row = 0; row < rows; ++row) own(row, static_cast<int32_t>(task), quantize::OneLane{});
        } else {
          for (int64_t row = task * task_rows; row < std::min(rows, (task + 1) * task_rows); ++row) {
            for (int32_t part = 0; part < parts; ++part) own(row, part, quantize::OneLane{});
          }
        }
      });
    });
  }

  ThreadPool& pool_;
};

}  // namespace

std::unique_ptr<engine::QuantizerOps> make_quantizer_ops(ThreadPool& pool) {
  return std::make_unique<CpuQuantizerOps>(pool);
}

}  // namespace flashkmeans::cpu
