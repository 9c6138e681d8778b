// Steps in which elements do not depend on each other.
#pragma once

#include "common/launch.hpp"

namespace flashkmeans::kernels {

/// Runs `step(row, column)` for every element. It exists for the steps of base/quantizer_steps.hpp.
template <class Step>
cudaError_t for_each_element(const Launch& launch, int64_t rows, int32_t columns, const Step& step);

cudaError_t add_words(const Launch& launch, int64_t* to, const int64_t* from, int64_t count);

}  // namespace flashkmeans::kernels
