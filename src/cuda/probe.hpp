// Whether a card's tensor cores keep to what docs/bound.md assumes.
#pragma once

#include <span>

#include "cuda/card_report.hpp"
#include "cuda/tiling.hpp"
#include "probe/probe.hpp"

namespace flashkmeans::gpu {

/// Holds the answers to all cases against their exact values.
std::vector<ProbeFinding> judge_probe(std::span<const kernels::ProbeAnswer> answers, bool hopper);

/// Probes the current GPU. Another stream may be capturing a graph meanwhile.
std::vector<ProbeFinding> probe(const kernels::Launch& launch, const Card& card);

/// Follows FLASHKMEANS_TENSOR_CORES, or else calls `findings`, once for each GPU. A refusal leaves a note.
bool trusts_tensor_cores(int index, const std::function<std::vector<ProbeFinding>()>& findings);

}  // namespace flashkmeans::gpu
