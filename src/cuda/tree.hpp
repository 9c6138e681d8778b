// When the k-d tree stands in for the filter, skipping and the search, and its memory.
#pragma once

#include "base/arena.hpp"
#include "cuda/tiling.hpp"
#include "tree/tree.hpp"

namespace flashkmeans::gpu {

bool uses_tree(const engine::Shape& shape, const Card& card);

struct TreeArrays {
  TreeArrays() = default;
  TreeArrays(const engine::Shape& shape, Arena& arena);

  kernels::Tree nodes;
  kernels::TreeScratch scratch;
};

}  // namespace flashkmeans::gpu
