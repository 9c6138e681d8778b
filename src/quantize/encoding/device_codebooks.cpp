#include "quantize/encoding/device_codebooks.hpp"

#include <algorithm>

namespace flashkmeans::quantize {

DeviceCodebooks::DeviceCodebooks(Carver& carver, const Call& call, const Model& model)
    : books{.count = model.books(),
            .clusters = static_cast<int32_t>(model.shape.clusters),
            .width = model.width(),
            .dims = model.dims()},
      coarse{.count = model.coarse->empty() ? 0 : 1,
             .clusters = model.coarse_clusters(),
             .width = model.dims(),
             .dims = model.dims()},
      starts_(carver.device<int32_t>(model.books() + 1)),
      centroids_(carver.device<double>(call.on_cpu() ? 0 : model.values())),
      rotation_(carver.device<double>(call.on_cpu() ? 0 : std::ssize(model.rotation))),
      coarse_(carver.device<double>(call.on_cpu() ? 0 : std::ssize(*model.coarse))) {}

void DeviceCodebooks::load(const Call& call, const Model& model) {
  const auto place = [&](double* room, const std::vector<double>& values) -> const double* {
    if (values.empty()) return nullptr;
    if (room == nullptr) return values.data();
    call.exec.copy_now(room, values.data(), std::ssize(values));
    return room;
  };
  books.values = place(centroids_, model.centroids);
  rotation = place(rotation_, model.rotation);
  if (books.starts != nullptr) return;
  coarse.values = place(coarse_, *model.coarse);
  call.exec.copy_now(starts_, model.starts().data(), model.books() + 1);
  books.starts = starts_;
}

HostFrame::HostFrame(const Model& model) : centre(model.dims()) {
  const int32_t dims = model.dims();
  const std::span<const double> first = model.codebook(0);
  for (size_t row = 0; row < first.size(); row += dims) {
    for (int32_t j = 0; j < dims; ++j) centre[j] += first[row + j] / model.sizes[0];
  }
  double largest = 0;
  for (size_t row = 0; row < first.size(); row += dims) {
    for (int32_t j = 0; j < dims; ++j) largest = std::max(largest, fabs(first[row + j] - centre[j]));
  }
  for (int32_t book = 1; book < model.books(); ++book)
    largest = std::max(largest, largest_magnitude(model.codebook(book)));
  if (largest > 0) scale = std::ldexp(1.0, std::min(-std::ilogb(largest), 1000));
}

}  // namespace flashkmeans::quantize
