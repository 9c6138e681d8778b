#pragma once

#include <string>
#include <vector>

namespace flashkmeans::gpu {

/// The largest error of one instruction: for 16 bits in the units of docs/bound.md, and for 8 bits as it is.
struct ProbeFinding {
  std::string instruction;
  double error = 0;
  double allowed = 0;

  [[nodiscard]] bool passes() const { return error <= allowed; }
};

/// What a bug report needs to know of a GPU.
struct CardReport {
  int driver = 0;  ///< 12040 for CUDA 12.4.
  int runtime = 0;
  int multiprocessors = 0;
  int shared_bytes = 0;
  bool hopper = false;
  std::vector<ProbeFinding> findings;
  double probe_seconds = 0;
};

}  // namespace flashkmeans::gpu
