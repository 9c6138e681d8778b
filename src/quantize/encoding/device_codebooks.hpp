#pragma once

#include "quantize/call.hpp"

namespace flashkmeans::quantize {

/// A model where the device can read it. The CPU reads the model's own values, which must then stay where they are.
class DeviceCodebooks {
 public:
  DeviceCodebooks(Carver& carver, const Call& call, const Model& model);

  /// Needed first, and whenever the codebooks or the rotation have changed.
  void load(const Call& call, const Model& model);

  Codebooks books;
  Codebooks coarse;  ///< One codebook, or none.
  const double* rotation = nullptr;

 private:
  int32_t* starts_;
  double* centroids_;
  double* rotation_;
  double* coarse_;
};

/// The frame of a residual quantizer. It depends on the codebooks alone.
struct HostFrame {
  explicit HostFrame(const Model& model);

  std::vector<double> centre;
  double scale = 1;
};

}  // namespace flashkmeans::quantize
