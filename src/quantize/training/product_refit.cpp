#include <algorithm>
#include <numeric>

#include "cpu/matrix_product.hpp"
#include "quantize/training/refit.hpp"

namespace flashkmeans::quantize {

ProductRefit::ProductRefit(Carver& carver, const Call& call, const Model& model, const RefitRule& rule)
    : rule_(rule),
      codewords_(model.starts().back()),
      span_(rule.rotates ? model.dims() : model.width()),
      masses_(carver.device<int64_t>(codewords_)),
      sums_(carver.device<int64_t>(codewords_ * span_)),
      polar_(carver, rule.rotates ? model.dims() : 0) {
  const int64_t turning = rule.rotates ? (4 * model.shape.dims + 2 * model.shape.clusters) * span_ : 0;
  carver.allow({0, engine::bytes_for<double>(codewords_ * (span_ + 1) + turning)});
  carver.allow(call.comm.staging_for(call.exec, 8 * codewords_ * span_));
}

void ProductRefit::reset(const Call& call) const {
  call.exec.zero(masses_, codewords_);
  call.exec.zero(sums_, codewords_ * span_);
}

void ProductRefit::add(const Call& call, const EncodedBlock& block, const Units& units) const {
  const auto& [covered, residuals, books, labels] = block;
  call.ops.for_each(covered.rows, books.count, CountUses{books, labels, covered.weights, units, masses_});
  call.ops.for_each(covered.rows, books.count, SumByCode{covered, books, labels, units, span_, sums_});
}

/// The orthogonal Procrustes problem. The rows' covariance with their codewords needs only each codeword's mean row.
std::vector<double> ProductRefit::best_turn(const Call& call, const Model& model, const std::vector<double>& means,
                                            const std::vector<int64_t>& masses) const {
  const int64_t dims = span_;
  const int64_t clusters = model.shape.clusters;
  const int64_t width = model.width();
  const auto total = std::max<double>(std::reduce(masses.begin(), masses.begin() + clusters), 1);
  std::vector<double> centre(dims);
  for (int64_t i = 0; i < clusters * dims; ++i) centre[i % dims] += masses[i / dims] / total * means[i];

  std::vector<double> covariance(dims * dims);
  std::vector<double> centred(clusters * dims);
  std::vector<double> weighted(clusters * width);
  for (int64_t book = 0; book < model.books(); ++book) {
    for (int64_t code = 0; code < clusters; ++code) {
      const int64_t codeword = book * clusters + code;
      for (int64_t j = 0; j < dims; ++j) centred[code * dims + j] = means[codeword * dims + j] - centre[j];
      for (int64_t j = 0; j < width; ++j)
        weighted[code * width + j] = masses[codeword] / total * centred[code * dims + book * width + j];
    }
    auto product =
        product_of<double>(centred.data(), weighted.data(), &covariance[book * width], dims, width, clusters);
    product.a_row_stride = 1;
    product.a_depth_stride = product.out_stride = dims;
    cpu::multiply(product, &call.exec.threads);
  }
  if (turn_.empty() || rule_.momentum == 0) return polar_.of(call, std::move(covariance));
  std::vector<double> pushed(dims * dims);
  auto product = product_of<double>(covariance.data(), turn_.data(), pushed.data(), dims, dims, dims);
  product.scale = rule_.momentum;
  product.keep = 1 - rule_.momentum;
  product.start = covariance.data();
  product.start_stride = dims;
  cpu::multiply(product, &call.exec.threads);
  return polar_.of(call, std::move(pushed));
}

std::vector<int64_t> ProductRefit::apply(Call& call, const Codebooks& /*books*/, const Units& units, Model& model) {
  call.comm.all_reduce(call.exec, masses_, codewords_);
  call.comm.all_reduce(call.exec, sums_, codewords_ * span_);
  std::vector<int64_t> masses = call.exec.download(masses_, codewords_);
  std::vector<double> means = call.exec.download(reinterpret_cast<double*>(sums_), codewords_ * span_);
  const int64_t clusters = model.shape.clusters;
  const int64_t width = model.width();
  const auto is_moved = [&](int64_t codeword) { return masses[codeword] > 0 && codeword % clusters >= rule_.frozen; };
  call.exec.threads.run(model.books(), [&](int64_t book, int /*worker*/) {
    for (int64_t codeword = book * clusters; codeword < (book + 1) * clusters; ++codeword) {
      const auto mass = static_cast<double>(std::max<int64_t>(masses[codeword], 1));
      for (double& mean : std::span(means).subspan(codeword * span_, span_))
        mean = static_cast<double>(bits_as<int64_t>(mean)) / mass / units.per_value;
    }
  });

  if (rule_.rotates) turn_ = best_turn(call, model, means, masses);
  std::vector<double> turned(rule_.rotates ? clusters * width : 0);
  for (int64_t book = 0; book < model.books(); ++book) {
    const double* codebook = &means[book * clusters * span_];
    if (rule_.rotates) {
      auto product = product_of(codebook, &turn_[book * width], turned.data(), clusters, width, span_);
      product.b_stride = span_;
      cpu::multiply(product, &call.exec.threads);
      codebook = turned.data();
    }
    for (int64_t code = 0; code < clusters; ++code) {
      if (is_moved(book * clusters + code))
        std::copy_n(codebook + code * width, width, &model.centroids[(book * clusters + code) * width]);
    }
  }
  if (!rule_.rotates) return masses;
  const std::vector<double> before = model.rotation;
  cpu::multiply(product_of(before.data(), turn_.data(), model.rotation.data(), span_, span_, span_),
                &call.exec.threads);
  return masses;
}

}  // namespace flashkmeans::quantize
