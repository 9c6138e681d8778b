#include "quantize/training/refit.hpp"

namespace flashkmeans::quantize {
namespace {
/// Of Gauss-Seidel, a level at a time. Each lowers the error, and after two little is left to gain.
constexpr int kSweeps = 8;
}  // namespace

JointRefit::JointRefit(Carver& carver, const Call& call, const Model& model, const RefitRule& rule)
    : rule_(rule),
      codewords_(model.starts().back()),
      dims_(model.dims()),
      masses_(carver.device<int64_t>(codewords_)),
      pairs_(carver.device<int64_t>(codewords_ * codewords_)),
      sums_(carver.device<int64_t>(codewords_ * dims_)),
      moves_(carver.device<double>(codewords_ * dims_)),
      level_moves_(carver.device<double>(model.book_values())) {
  carver.allow({0, engine::bytes_for<double>(codewords_ * (dims_ + 2) + model.values())});
  carver.allow(call.comm.staging_for(call.exec, 8 * codewords_ * greater(codewords_, dims_)));
}

void JointRefit::reset(const Call& call) const {
  call.exec.zero(pairs_, codewords_ * codewords_);
  call.exec.zero(sums_, codewords_ * dims_);
}

void JointRefit::add(const Call& call, const EncodedBlock& block, const Units& units) const {
  const auto& [covered, residuals, books, labels] = block;
  call.ops.for_each(residuals.rows, books.count, CountPairs{books, labels, residuals.weights, units, pairs_});
  call.ops.for_each(residuals.rows, books.count, SumByCode{residuals, books, labels, units, books.dims, sums_});
}

std::vector<int64_t> JointRefit::apply(Call& call, const Codebooks& books, const Units& units, Model& model) const {
  call.comm.all_reduce(call.exec, pairs_, codewords_ * codewords_);
  call.comm.all_reduce(call.exec, sums_, codewords_ * dims_);
  call.exec.device.copy_rows(masses_, 8, pairs_, 8 * (codewords_ + 1), 8, codewords_, engine::Lane::compute);
  call.ops.for_each(books.clusters, books.count, NormaliseEquations{books, rule_.frozen, units, pairs_, sums_});
  call.exec.zero(moves_, codewords_ * dims_);
  const std::vector<int32_t> starts = model.starts();
  for (int sweep = 0; sweep < kSweeps; ++sweep) {
    for (int32_t level = 0; level < model.books(); ++level) {
      auto product = product_of<double>(reinterpret_cast<double*>(pairs_) + starts[level] * codewords_, moves_,
                                        level_moves_, model.sizes[level], dims_, codewords_);
      product.start = reinterpret_cast<double*>(sums_) + starts[level] * dims_;
      product.start_stride = dims_;
      call.ops.multiply(product);
      call.exec.copy(moves_ + starts[level] * dims_, level_moves_, model.sizes[level] * dims_);
      call.exec.heartbeat();
    }
  }
  const std::vector<double> moves = call.exec.download(moves_, codewords_ * dims_);
  for (int32_t level = 0; level < model.books(); ++level) {
    for (int64_t i = 0; i < model.sizes[level] * dims_; ++i)
      model.centroids[level * model.book_values() + i] += moves[starts[level] * dims_ + i];
  }
  return call.exec.download(masses_, codewords_);
}

}  // namespace flashkmeans::quantize
