// Steps in which elements do not depend on each other.
#pragma once

#include "common/launch.hpp"

namespace flashkmeans::kernels {

cudaError_t add_words(const Launch& launch, int64_t* to, const int64_t* from, int64_t count);

}  // namespace flashkmeans::kernels
