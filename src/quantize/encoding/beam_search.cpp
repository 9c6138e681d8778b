#include "quantize/encoding/beam_search.hpp"

#include <algorithm>
#include <limits>

namespace flashkmeans::quantize {

BeamSearch::BeamSearch(Carver& carver, const Model& model, int32_t block_rows)
    : starts_(model.starts(kBeamPadding)),
      device_starts_(carver.device<int32_t>(std::ssize(starts_))),
      columns_(carver.device<float>((model.shape.dims + 1) * starts_.back())),
      rows_(carver.device<float>(model.shape.dims * block_rows)),
      own_(carver.device<float>(round_up<int64_t>(model.shape.clusters, kBeamPadding) * block_rows)) {
  for (int32_t level = 0; level < model.books(); ++level)
    pairs_.push_back(carver.device<float>(int64_t{starts_[level]} * width(level)));
  const int64_t places = int64_t{block_rows} * model.beam;
  for (Beams& beams : beams_) beams = {carver.device<float>(places), carver.device<uint16_t>(places * model.books())};
  carver.allow({0, engine::bytes_for<float>((model.shape.dims + 1) * starts_.back())});
}

void BeamSearch::load(const Call& call, const Model& model, const HostFrame& frame) const {
  const int64_t dims = model.dims();
  const int64_t codewords = starts_.back();
  std::vector<float> columns((dims + 1) * codewords);
  float* first_scores = &columns[dims * codewords];
  std::fill_n(first_scores, codewords, std::numeric_limits<float>::infinity());
  call.exec.threads.run(model.books(), [&](int64_t level, int /*worker*/) {
    const double* values = model.codebook(static_cast<int32_t>(level)).data();
    for (int32_t codeword = starts_[level]; codeword < starts_[level] + model.sizes[level]; ++codeword) {
      double square = 0;
      for (int64_t j = 0; j < dims; ++j) {
        const double value = (*values++ - (level == 0 ? frame.centre[j] : 0)) * frame.scale;
        columns[j * codewords + codeword] = static_cast<float>(value);
        square += value * value;
      }
      first_scores[codeword] = level == 0 ? 0 : static_cast<float>(square);
    }
  });
  call.exec.copy_now(columns_, columns.data(), std::ssize(columns));
  call.exec.copy_now(device_starts_, starts_.data(), std::ssize(starts_));
  for (int32_t level = 1; level < model.books(); ++level) {
    auto product =
        product_of<float>(columns_, columns_ + starts_[level], pairs_[level], starts_[level], width(level), dims);
    product.a_row_stride = 1;
    product.a_depth_stride = product.b_stride = codewords;
    product.scale = 2;
    call.ops.multiply(product);
    call.exec.heartbeat();
  }
}

void BeamSearch::search(const Call& call, const Model& model, const Frame& frame, const RowBlock& rows,
                        const Labels& labels) const {
  call.ops.for_each(rows.rows, 1, Narrow{rows, frame, rows_});
  int32_t parents = 1;
  for (int32_t level = 0; level < model.books(); ++level) {
    auto product = product_of<float>(rows_, columns_ + starts_[level], own_, rows.rows, width(level), rows.dims);
    product.b_stride = starts_.back();
    product.start = product.b + rows.dims * product.b_stride;
    // Where rows lie in far-apart groups, the first level's products would cancel all their digits.
    product.distances = level == 0;
    product.scale = level == 0 ? 1 : -2;
    call.ops.multiply(product);

    const int32_t kept = level + 1 == model.books() ? 1 : std::min(model.beam, parents * model.sizes[level]);
    call.ops.extend({.rows = rows.rows,
                     .beam = model.beam,
                     .levels = model.books(),
                     .level = level,
                     .parents = parents,
                     .kept = kept,
                     .width = width(level),
                     .starts = device_starts_,
                     .own = own_,
                     .pairs = pairs_[level],
                     .from = beams_[level % 2],
                     .to = beams_[1 - level % 2],
                     .labels = labels});
    parents = kept;
  }
}

}  // namespace flashkmeans::quantize
