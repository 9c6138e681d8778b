#include "quantize/encoding/encoder.hpp"

#include <algorithm>

namespace flashkmeans::quantize {
namespace {

RowBlock with_values(RowBlock rows, const double* values) {
  rows.values = values;
  rows.type = DType::f64;
  rows.row_stride = rows.dims;
  return rows;
}

std::optional<BeamSearch> beam_for(Carver& carver, const EncoderShape& shape) {
  if (shape.in_turn || !shape.model.uses_beam()) return std::nullopt;
  return BeamSearch(carver, shape.model, shape.block_rows);
}

/// The scratch of the back end's own search for all codebooks at once; 0 if they take turns.
size_t fused_scratch(const EncoderShape& shape, const Codebooks& books) {
  // A kernel that is asked for by name is one of the k-means filters.
  if (shape.in_turn || shape.model.uses_beam() || shape.call.hardware.resources.tuning.kernel != Kernel::automatic)
    return 0;
  if (!shape.model.is_residual()) return shape.call.ops.product_scratch(books);
  return books.count > 1 ? shape.call.ops.greedy_scratch(books) : 0;
}

}  // namespace

Encoder::Encoder(Carver& carver, const EncoderShape& shape)
    : call_(shape.call),
      model_(shape.model),
      type_(shape.type),
      block_rows_(shape.block_rows),
      device_(carver, call_, model_),
      beam_(beam_for(carver, shape)),
      fused_bytes_(fused_scratch(shape, device_.books)),
      fused_scratch_(carver.device(static_cast<int64_t>(fused_bytes_))),
      writes_codes_(fuses_slices() && !shape.gives_residuals && model_.balance.ratio == 0),
      labeller_(carver, call_, block_rows_, uses()),
      centre_(carver.device<double>(model_.is_residual() && !takes_turns() ? model_.dims() : 0)),
      transformed_(carver.device<double>(model_.transforms() ? model_.shape.dims * block_rows_ : 0)),
      rest_(carver.device<double>(shape.gives_residuals || !model_.rotation.empty() ||
                                          (model_.is_residual() && takes_turns())
                                      ? model_.shape.dims * block_rows_
                                      : 0)),
      labels_(carver.device<int32_t>(writes_codes_ ? 0 : model_.shape.codebooks * block_rows_)) {}

double Encoder::work_per_row(const Model& model) {
  constexpr double kLookUp = 8;  // The multiply-adds that a look at the beam's table is worth.
  const double books = model.books();
  const double codewords = model.starts(kBeamPadding).back();
  const double beam = model.uses_beam() ? kLookUp * model.beam * codewords * (books + 1) / 2 : 0;
  return codewords * (model.width() + 8) + beam + 2.0 * std::ssize(model.rotation) + std::ssize(*model.coarse);
}

Labeller::Use Encoder::coarse_use() const { return {type_, model_.dims(), model_.coarse_clusters()}; }

Labeller::Use Encoder::use_of(int32_t book) const {
  const bool is_widened = model_.transforms() || (model_.is_residual() && book > 0);
  const bool is_one_batch = !model_.is_residual() && model_.shape.codebooks * block_rows_ <= kMaxBlockRows &&
                            model_.shape.codebooks * model_.shape.clusters <= engine::kMaxClusters;
  return {is_widened ? DType::f64 : type_, model_.width(), model_.sizes[book], is_one_batch ? model_.books() : 1};
}

std::vector<Labeller::Use> Encoder::uses() const {
  std::vector<Labeller::Use> all;
  if (model_.coarse_clusters() > 0) all.push_back(coarse_use());
  for (int32_t book = 0; takes_turns() && book < model_.books(); ++book) {
    if (book < 2 || model_.sizes[book] != model_.sizes[book - 1]) all.push_back(use_of(book));
  }
  return all;
}

void Encoder::load() {
  device_.load(call_, model_);
  if (fuses_slices()) call_.ops.prepare(ProductSearch{device_.books, fused_scratch_});
  if (centre_ == nullptr) return;
  const HostFrame frame(model_);
  call_.exec.copy_now(centre_, frame.centre.data(), model_.dims());
  frame_ = {centre_, frame.scale};
  beam_ ? beam_->load(call_, model_, frame) : call_.ops.prepare(GreedySearch{device_.books, frame_, fused_scratch_});
}

void Encoder::label_coarsely(const RowBlock& rows, int32_t* coarse_labels) const {
  if (device_.coarse.count > 0) labeller_.label(call_, rows, coarse_use(), device_.coarse.values, coarse_labels);
}

RowBlock Encoder::transform(const RowBlock& rows, int32_t* coarse_labels) const {
  if (!model_.transforms()) return rows;
  double* shifted = device_.rotation != nullptr ? rest_ : transformed_;
  call_.ops.for_each(rows.rows, 1,
                     Subtract{rows, device_.coarse, 0, device_.coarse.count, {coarse_labels, rows.rows}, shifted});
  if (device_.rotation != nullptr)
    call_.ops.multiply(product_of<double>(shifted, device_.rotation, transformed_, rows.rows, rows.dims, rows.dims));
  return with_values(rows, transformed_);
}

Labels Encoder::encode(const RowBlock& covered) const {
  if (takes_turns()) return encode_in_turn(covered, model_.books());
  const Labels labels{labels_, covered.rows};
  if (beam_) {
    beam_->search(call_, model_, frame_, covered, labels);
  } else if (fuses_slices()) {
    call_.ops.search(ProductSearch{device_.books, fused_scratch_}, covered, {.labels = labels});
  } else {
    call_.ops.search(GreedySearch{device_.books, frame_, fused_scratch_}, covered, labels);
  }
  return labels;
}

void Encoder::write_codes(const RowBlock& covered, void* codes, Inspection* found) const {
  call_.ops.search(ProductSearch{device_.books, fused_scratch_}, covered,
                   {.codes = static_cast<uint8_t*>(codes), .found = found});
}

Labels Encoder::encode_in_turn(RowBlock covered, int32_t books) const {
  const Labels labels{labels_, covered.rows};
  for (int32_t book = 0; book < books; book += use_of(book).slices) {
    if (model_.is_residual() && book > 0) {
      call_.ops.for_each(covered.rows, 1, Subtract{covered, device_.books, book - 1, book, labels, rest_});
      covered = with_values(covered, rest_);
    }
    RowBlock columns = covered;
    columns.values =
        static_cast<const std::byte*>(covered.values) + device_.books.first_column(book) * size_of(covered.type);
    labeller_.label(call_, columns, use_of(book), device_.books.codeword(book, 0), labels.of(book));
  }
  return labels;
}

Labels Encoder::adopt(const std::vector<std::vector<int32_t>>& codes, int64_t first, int32_t rows) const {
  const Labels labels{labels_, rows};
  for (int32_t book = 0; book < model_.books(); ++book) call_.exec.copy_now(labels.of(book), &codes[book][first], rows);
  return labels;
}

RowBlock Encoder::residuals(const RowBlock& covered, const Labels& labels) const {
  call_.ops.for_each(covered.rows, 1, Subtract{covered, device_.books, 0, model_.books(), labels, rest_});
  return with_values(covered, rest_);
}

}  // namespace flashkmeans::quantize
