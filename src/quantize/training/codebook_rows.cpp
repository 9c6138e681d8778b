#include "quantize/training/codebook_rows.hpp"

#include <algorithm>

#include "cpu/matrix_product.hpp"
#include "cpu/widest_vectors.hpp"
#include "quantize/encoding/encoder.hpp"
#include "quantize/training/derived_rows.hpp"

namespace flashkmeans::quantize {
namespace {

bool are_plain_slices(const Model& model) { return !model.is_residual() && !model.transforms(); }

DType fitted_type(const Model& model, const Shard& shard) {
  return are_plain_slices(model) ? shard.rows.type() : DType::f64;
}

MatrixView slice_of(MatrixView rows, const Model& model, int32_t book) {
  if (model.is_residual()) return rows;
  rows.data = static_cast<const std::byte*>(rows.data) + book * model.width() * size_of(rows.type);
  rows.dims = model.width();
  return rows;
}

Shard without_weights(Shard shard) {
  shard.weighted = false;
  return shard;
}

PassNeeds catching_up_needs(const Call& call, const Model& model, DType type) {
  return {[&call, &model, type](int32_t block_rows) {
            return engine::workspace_bytes<Encoder>(EncoderShape{call, model, type, block_rows, false, true});
          },
          Encoder::work_per_row(model)};
}

/// One pass, which gives each block its coarse labels and those of the first `levels`.
template <class Visitor>
void catch_up(Call& call, const Model& model, const Shard& shard, int32_t levels, const Bytes& held, Visitor visit) {
  call.monitor.enter(Phase::labelling);
  const Shard rows = without_weights(shard);
  RowPasses passes(call, rows, catching_up_needs(call, model, rows.rows.type()), held);
  auto encoder = engine::take_workspace<Encoder>(
      call.exec.memory, EncoderShape{call, model, rows.rows.type(), passes.block_rows(), false, true});
  encoder.load();
  passes.sweep([&](const StoredBlock& block) {
    encoder.label_coarsely(block.rows, block.labels);
    const RowBlock covered = encoder.transform(block.rows, block.labels);
    visit(block, encoder.books(), covered, encoder.encode_in_turn(covered, levels));
  });
}

class StoredCodebookRows final : public CodebookRows {
 public:
  /// Plain slices of rows in memory stay where they are.
  static int64_t bytes(const Model& model, const Shard& shard) {
    if (are_plain_slices(model) && shard.rows.in_memory()) return 0;
    const int64_t values = engine::bytes_for(shard.rows.rows() * model.dims() * size_of(fitted_type(model, shard)));
    if (!model.is_residual()) return values;
    return values + engine::bytes_for<int32_t>(shard.rows.rows()) + engine::bytes_for<double>(model.book_values());
  }

  StoredCodebookRows(Call& call, const Model& model, const Shard& shard, int32_t levels, const Bytes& held_before)
      : call_(call), model_(model) {
    held = held_before + Bytes{shard.rows.on_device() ? 0 : bytes(model, shard), 0};
    if (are_plain_slices(model) && shard.rows.in_memory()) {
      view_ = *InputRows(shard.rows).view();
      return;
    }
    const int64_t row_bytes = model.dims() * size_of(fitted_type(model, shard));
    values_ = call.exec.memory.take(shard.rows.rows() * row_bytes);
    labels_ = call.exec.memory.take<int32_t>(model.is_residual() ? shard.rows.rows() : 0);
    codebook_ = call.exec.memory.take<double>(model.is_residual() ? model.book_values() : 0);
    view_ = {values_.get(), fitted_type(model, shard),   shard.rows.rows(),
             model.dims(),  call.exec.device.location(), model.dims()};
    catch_up(call, model, shard, levels, held,
             [&](const StoredBlock& block, const Codebooks& books, const RowBlock& covered, const Labels& labels) {
               std::byte* out = values_.get() + block.first * row_bytes;
               if (view_.type == DType::f64) {
                 call.ops.for_each(covered.rows, 1,
                                   Subtract{covered, books, 0, levels, labels, reinterpret_cast<double*>(out)});
               } else {
                 call.exec.ops.gather(covered, nullptr, covered.rows, out);
               }
             });
  }

  Rows rows_for(int32_t book) override { return slice_of(view_, model_, book); }
  Outputs next_labels() override { return {.location = view_.location, .labels = labels_.get()}; }

  void subtract(int32_t book) override {
    constexpr int64_t kRowsAtOnce = 1 << 22;
    call_.exec.copy_now(codebook_.get(), model_.codebook(book).data(), std::ssize(model_.codebook(book)));
    const Codebooks latest{codebook_.get(), nullptr, 1, model_.sizes[book], model_.dims(), model_.dims()};
    for (int64_t first = 0; first < view_.rows; first += kRowsAtOnce) {
      const int64_t rows = std::min(kRowsAtOnce, view_.rows - first);
      double* values = reinterpret_cast<double*>(values_.get()) + first * model_.dims();
      call_.ops.for_each(rows, 1,
                         Subtract{engine::dense_block(values, DType::f64, model_.dims(), rows), latest, 0, 1,
                                  Labels{labels_.get() + first, rows}, values});
    }
  }

 private:
  Call& call_;
  const Model& model_;
  MatrixView view_;
  engine::Buffer<std::byte> values_;
  engine::Buffer<int32_t> labels_;
  engine::Buffer<double> codebook_;
};

class ComputedCodebookRows final : public CodebookRows {
 public:
  ComputedCodebookRows(Call& call, const Model& model, const Shard& shard, int32_t levels, const Bytes& held_before)
      : model_(model),
        shard_(shard),
        coarse_labels_(model.coarse->empty() ? 0 : shard.rows.rows()),
        labels_(levels, std::vector<int32_t>(levels > 0 ? shard.rows.rows() : 0)) {
    held = held_before;
    if (levels == 0 && model.coarse->empty()) return;
    catch_up(call, model, shard, levels, held,
             [&](const StoredBlock& block, const Codebooks& /*books*/, const RowBlock& covered, const Labels& labels) {
               if (!model.coarse->empty()) call.exec.copy(&coarse_labels_[block.first], block.labels, covered.rows);
               for (int32_t level = 0; level < levels; ++level)
                 call.exec.copy(&labels_[level][block.first], labels.of(level), covered.rows);
               call.exec.device.synchronize(engine::Lane::compute);
             });
  }

  Rows rows_for(int32_t book) override {
    return source_.emplace(shard_.rows, model_.width(), fitted_type(model_, shard_),
                           [this, book](const RowBlock& piece, double* scratch, void* out) {
                             are_plain_slices(model_) ? copy_slice(piece, book, static_cast<std::byte*>(out))
                                                      : compute(piece, book, scratch, static_cast<double*>(out));
                           });
  }

  Outputs next_labels() override { return {.labels = labels_.emplace_back(shard_.rows.rows()).data()}; }
  void subtract(int32_t /*book*/) override {}

 private:
  void copy_slice(const RowBlock& piece, int32_t book, std::byte* out) const {
    const int64_t size = size_of(piece.type);
    const auto* slice = static_cast<const std::byte*>(piece.values) + book * model_.width() * size;
    for (int64_t row = 0; row < piece.rows; ++row)
      std::memcpy(out + row * model_.width() * size, slice + row * piece.row_stride * size, model_.width() * size);
  }

  /// Without labels, it only widens.
  static RowBlock subtract_here(const RowBlock& rows, std::span<const double> centroids,
                                const std::vector<int32_t>& labels, int64_t first, double* out) {
    const Codebooks book{centroids.data(), nullptr, 1, 0, rows.dims, rows.dims};
    const Labels own{labels.empty() ? nullptr : const_cast<int32_t*>(&labels[first]), rows.rows};
    cpu::with_widest_vectors([&](auto /*bytes*/) {
      const Subtract step{rows, book, 0, labels.empty() ? 0 : 1, own, out};
      for (int64_t row = 0; row < step.rows.rows; ++row) step(row, 0, OneLane{});
    });
    return engine::dense_block(out, DType::f64, rows.dims, rows.rows);
  }

  void compute(const RowBlock& piece, int32_t book, double* scratch, double* out) const {
    const int64_t first_column = model_.is_residual() ? 0 : book * model_.width();
    const bool goes_straight = model_.is_residual() && model_.rotation.empty();
    const RowBlock shifted =
        subtract_here(piece, *model_.coarse, coarse_labels_, piece.first_row, goes_straight ? out : scratch);
    if (!model_.rotation.empty()) {
      auto product =
          product_of<double>(scratch, &model_.rotation[first_column], out, piece.rows, model_.width(), piece.dims);
      product.b_stride = piece.dims;
      cpu::multiply(product, nullptr);
    } else if (!goes_straight) {
      copy_slice(shifted, book, reinterpret_cast<std::byte*>(out));
    }
    for (int32_t level = 0; model_.is_residual() && level < book; ++level) {
      subtract_here(engine::dense_block(out, DType::f64, piece.dims, piece.rows), model_.codebook(level),
                    labels_[level], piece.first_row, out);
    }
  }

  const Model& model_;
  const Shard& shard_;
  std::vector<int32_t> coarse_labels_;
  std::vector<std::vector<int32_t>> labels_;
  std::optional<DerivedRows> source_;
};

}  // namespace

std::unique_ptr<CodebookRows> codebook_rows(Call& call, const Model& model, const Shard& shard, int32_t first,
                                            int64_t room, const Bytes& held) {
  const int32_t levels = model.is_residual() ? first : 0;
  if (shard.rows.on_device() || StoredCodebookRows::bytes(model, shard) <= room)
    return std::make_unique<StoredCodebookRows>(call, model, shard, levels, held);
  return std::make_unique<ComputedCodebookRows>(call, model, shard, levels, held);
}

std::unique_ptr<RowSource> outline_of_codebook_rows(const Model& model, const Shard& shard) {
  return std::make_unique<DerivedRows>(shard.rows, model.width(), fitted_type(model, shard), nullptr);
}

Bytes least_memory_for_codebook_rows(const Call& call, const Model& model, const Shard& shard) {
  return RowPasses::least_memory(call, without_weights(shard), catching_up_needs(call, model, shard.rows.type()), {});
}

}  // namespace flashkmeans::quantize
