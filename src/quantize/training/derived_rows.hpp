// A rank's rows as the engine takes them: as they are, or computed from others as they are read.
#pragma once

#include <algorithm>
#include <functional>
#include <vector>

#include "quantize/call.hpp"

namespace flashkmeans::quantize {

class InputRows : public RowSource {
 public:
  explicit InputRows(const RowInput& input) : input_(input) {}

  [[nodiscard]] int64_t rows() const override { return input_.rows(); }
  [[nodiscard]] int64_t dims() const override { return input_.dims(); }
  [[nodiscard]] DType type() const override { return input_.type(); }
  void read(int64_t first, int64_t count, void* out) const override { input_.read(first, count, out); }
  [[nodiscard]] int64_t preferred_rows() const override { return input_.preferred_rows(); }
  [[nodiscard]] int64_t read_overhead_bytes() const override { return input_.read_overhead_bytes(); }
  [[nodiscard]] std::string describe_row(int64_t row) const override { return input_.describe(row); }

  [[nodiscard]] std::optional<MatrixView> view() const override {
    if (!input_.in_memory()) return std::nullopt;
    return MatrixView{.data = input_.address(0),
                      .type = type(),
                      .rows = rows(),
                      .dims = dims(),
                      .location = input_.on_device() ? Location::device : Location::host,
                      .row_stride = input_.pitch() / size_of(type())};
  }

 protected:
  RowInput input_;
};

class DerivedRows final : public InputRows {
 public:
  /// Writes densely what a few of the original rows become. `scratch` has room for them in float64.
  using Derive = std::function<void(const RowBlock& piece, double* scratch, void* out)>;

  /// `original` is not on a GPU.
  DerivedRows(const RowInput& original, int64_t dims, DType type, Derive derive)
      : InputRows(original), dims_(dims), type_(type), derive_(std::move(derive)) {}

  [[nodiscard]] int64_t dims() const override { return dims_; }
  [[nodiscard]] DType type() const override { return type_; }
  [[nodiscard]] std::optional<MatrixView> view() const override { return std::nullopt; }

  void read(int64_t first, int64_t count, void* out) const override {
    std::vector<std::byte> band;
    std::vector<double> scratch(piece_rows() * input_.dims());
    for (int64_t begin = first, end = 0; begin < first + count; begin = end) {
      end = std::min(first + count, round_up(input_.first() + begin + 1, band_rows()) - input_.first());
      if (!input_.in_memory()) {
        band.resize((end - begin) * input_.row_bytes());
        input_.read(begin, end - begin, band.data());
      }
      for (int64_t row = begin; row < end; row += piece_rows()) {
        const int64_t rows = std::min(piece_rows(), end - row);
        RowBlock piece = band.empty() ? input_.in_place(row, rows)
                                      : engine::dense_block(&band[(row - begin) * input_.row_bytes()], input_.type(),
                                                            input_.dims(), rows);
        piece.first_row = row;
        derive_(piece, scratch.data(), static_cast<std::byte*>(out) + (row - first) * dims_ * size_of(type_));
      }
    }
  }

  [[nodiscard]] int64_t read_overhead_bytes() const override {
    const int64_t band = input_.in_memory() ? 0 : std::min(band_rows(), rows()) * input_.row_bytes();
    return input_.read_overhead_bytes() + band + piece_rows() * input_.dims() * size_of(DType::f64);
  }

 private:
  [[nodiscard]] int64_t piece_rows() const { return std::min(ceil_div<int64_t>(1 << 14, input_.dims()), rows()); }
  [[nodiscard]] int64_t band_rows() const {
    return round_up(ceil_div<int64_t>(256 << 10, input_.row_bytes()), input_.preferred_rows());
  }

  int64_t dims_;
  DType type_;
  Derive derive_;
};

}  // namespace flashkmeans::quantize
