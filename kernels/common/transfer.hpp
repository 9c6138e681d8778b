#pragma once

#include "base/transfer.hpp"
#include "common/launch.hpp"

namespace flashkmeans::kernels {

struct Transfers {
  static constexpr int kMost = 4;
  Transfer at[kMost];
  int count = 0;
};

void transfer(const Launch& launch, const Transfers& transfers);

}  // namespace flashkmeans::kernels
