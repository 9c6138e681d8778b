// Single steps of every tensor-core instruction, on operands that make them lose as much as they can.
//
// A case is one row of a product. All columns of the other operand hold one value, so no layout can matter.
#pragma once

#include "base/element.hpp"
#include "base/random.hpp"
#include "common/launch.hpp"

namespace flashkmeans::kernels {

constexpr int kProbeDepth = 16;
constexpr int kProbeRows = 64;  ///< Cases that go through one product, and so share its second operand.
constexpr int kProbeCases = 64 * kProbeRows;

/// start + factor * (value(0) + ... + value(15)).
///
/// One term is large, and the others are equal and 13 to 28 binary places below it: however many bits a card keeps
/// when it aligns them, some case drops almost a whole last place from each. Further cases are subnormal or random.
class ProbeCase {
 public:
  FK_PORTABLE explicit ProbeCase(int index) : row_(index % kProbeRows), product_(index / kProbeRows) {}

  /// An operand of the same case in bfloat16.
  FK_PORTABLE static BFloat16 shortened(Half operand) {
    return {static_cast<uint16_t>(bits_as<uint32_t>(to_float(operand)) >> 16)};
  }

  [[nodiscard]] FK_PORTABLE Half factor() const {
    const uint64_t bits = RandomStream{1}.bits(product_);
    if (product_ % 4 == 0) return half(0, 0, 0);
    if (product_ % 4 == 1) return half(0, 0, kAllOnes);
    return product_ % 4 == 2 ? half(0, kSubnormal, bits | 1) : half(bits >> 63, -3, bits);
  }

  [[nodiscard]] FK_PORTABLE float start() const {
    if (kind() == Kind::subnormal) return 0;
    return to_float(kind() == Kind::large_start ? large() : term(kProbeDepth)) * to_float(factor());
  }

  [[nodiscard]] FK_PORTABLE Half value(int place) const {
    return kind() == Kind::large_product && place == 0 ? large() : term(place);
  }

  /// Four 8-bit codes each, which fill the operands of the integer products.
  [[nodiscard]] FK_PORTABLE uint32_t row_codes() const { return codes(0x80808080U, 2); }
  [[nodiscard]] FK_PORTABLE uint32_t column_codes() const {
    return codes(product_ == 0 ? 0x80808080U : 0x7f7f7f7fU, 3);
  }
  /// Whether those add to `kCodeStart`, or replace it.
  [[nodiscard]] FK_PORTABLE bool adds_codes() const { return product_ % 4 != 3; }
  static constexpr int kCodeDepth = 128;
  static constexpr int32_t kCodeStart = (1 << 30) + 1;  ///< Float32 cannot hold it.

 private:
  enum class Kind { large_start, large_product, subnormal, random };
  static constexpr int kSubnormal = -15;
  static constexpr uint64_t kAllOnes = 0x3ff;

  FK_PORTABLE static Half half(uint64_t sign, int exponent, uint64_t fraction) {
    return {static_cast<uint16_t>((sign & 1) << 15 | (exponent + 15) << 10 | (fraction & kAllOnes))};
  }

  [[nodiscard]] FK_PORTABLE Kind kind() const { return static_cast<Kind>(product_ / 16); }
  [[nodiscard]] FK_PORTABLE Half large() const { return half(row_, 15, 0); }

  [[nodiscard]] FK_PORTABLE Half term(int place) const {
    const uint64_t bits = RandomStream{}.fork(product_ * kProbeRows + row_).bits(place);
    if (kind() == Kind::subnormal) return half(row_ / 2, kSubnormal, bits | 1);
    if (kind() == Kind::random) return half(bits >> 63, static_cast<int>(bits >> 32 & 15) % (1 + row_ / 4) - 8, bits);
    const int fraction = product_ / 4 % 4;
    return half(row_ / 2, 2 - row_ / 4, fraction == 0 ? kAllOnes : fraction == 1 ? 0 : fraction == 2 ? 0x1ff : bits);
  }

  [[nodiscard]] FK_PORTABLE uint32_t codes(uint32_t extreme, uint64_t purpose) const {
    return product_ < 2 ? extreme : static_cast<uint32_t>(RandomStream{purpose}.bits(product_));
  }

  int row_;
  int product_;
};

/// What each instruction made of a case. Those of `wgmma` mean something only with Hopper's kernels.
struct ProbeAnswer {
  float mma;
  float mma_k8;
  float wgmma;
  int32_t codes_by_mma;
  int32_t codes_by_wgmma;
  float wgmma_bf16;
};

/// Fills `kProbeCases` answers in host memory, and waits for that. It allocates nothing.
cudaError_t probe_tensor_cores(const Launch& launch, ProbeAnswer* answers);

}  // namespace flashkmeans::kernels
