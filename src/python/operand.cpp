#include "python/operand.hpp"

#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cstring>
#include <optional>
#include <utility>

namespace flashkmeans::python {
namespace {

std::optional<DType> element_type(nb::dlpack::dtype type, bool bfloat16_bits) {
  using Code = nb::dlpack::dtype_code;
  const auto is = [&](Code code, int bits) {
    return type.lanes == 1 && type.code == static_cast<uint8_t>(code) && type.bits == bits;
  };
  if (is(Code::UInt, 8)) return DType::u8;
  if (is(Code::Int, 8)) return DType::i8;
  if (is(Code::Float, 16)) return DType::f16;
  if (is(Code::Bfloat, 16) || (bfloat16_bits && is(Code::UInt, 16))) return DType::bf16;
  if (is(Code::Float, 32)) return DType::f32;
  if (is(Code::Float, 64)) return DType::f64;
  return std::nullopt;
}

/// A vector is read as one column. Nothing if the array must first be converted or made contiguous.
std::optional<MatrixView> view_of(const nb::ndarray<nb::ro>& array, bool bfloat16_bits) {
  const std::optional<DType> type = element_type(array.dtype(), bfloat16_bits);
  const size_t axes = array.ndim();
  if (!type || axes < 1 || axes > 3 || reinterpret_cast<uintptr_t>(array.data()) % size_of(*type) != 0) return {};

  const auto size = [&](size_t axis) { return static_cast<int64_t>(array.shape(axis)); };
  // The stride of an axis of one element means nothing, and frameworks put anything there.
  const auto stride = [&](size_t axis, int64_t dense) {
    return size(axis) > 1 && array.size() > 0 ? array.stride(axis) : dense;
  };
  const size_t row_axis = axes == 3 ? 1 : 0;
  MatrixView view{.data = array.data(), .type = *type, .rows = size(row_axis), .dims = axes == 1 ? 1 : size(axes - 1)};
  view.row_stride = stride(row_axis, view.dims);
  if (view.row_stride < view.dims || (axes > 1 && stride(axes - 1, 1) != 1)) return {};
  if (axes == 3) {
    view.problems = size(0);
    view.problem_stride = stride(0, view.rows * view.row_stride);
    if (view.problem_stride < 1 && array.size() > 0) return {};
  }
  return view;
}

std::unique_ptr<Operand> import_array(nb::handle exported, bool bfloat16_bits) {
  auto operand = std::make_unique<Operand>();
  if (!nb::try_cast(exported, operand->array, /*convert=*/false)) return nullptr;
  const auto& array = operand->array;
  const std::optional<MatrixView> view = view_of(array, bfloat16_bits);
  if (!view) return nullptr;
  operand->rows = *view;
  operand->shape.assign(array.shape_ptr(), array.shape_ptr() + array.ndim());

  const int device = array.device_type();
  if (device == nb::device::cuda::value || device == nb::device::cuda_managed::value) {
    operand->rows.view.location = Location::device;
    operand->gpu = array.device_id();
  } else if (device != nb::device::cpu::value && device != nb::device::cuda_host::value) {
    throw nb::type_error("the array must be in host memory or on a CUDA device");
  }
  return operand;
}

std::unique_ptr<Operand> from_source(const RowSource& source) {
  auto operand = std::make_unique<Operand>();
  operand->rows = source;
  operand->shape = {source.rows(), source.dims()};
  return operand;
}

/// Rows that a Python function makes on demand, a piece at a time, so that its copies stay small.
class CallbackSource final : public RowSource {
 public:
  struct Layout {
    int64_t rows;
    int64_t dims;
    DType type;
    int64_t chunk_rows;
    int64_t piece_rows;
    int64_t overhead_bytes;
  };

  CallbackSource(const Layout& layout, nb::callable read) : layout_(layout), read_(std::move(read)) {}
  [[nodiscard]] int64_t rows() const override { return layout_.rows; }
  [[nodiscard]] int64_t dims() const override { return layout_.dims; }
  [[nodiscard]] DType type() const override { return layout_.type; }
  [[nodiscard]] int64_t preferred_rows() const override { return layout_.chunk_rows; }
  [[nodiscard]] int64_t read_overhead_bytes() const override { return layout_.overhead_bytes; }

  void read(int64_t first, int64_t count, void* out) const override {
    auto* next = static_cast<std::byte*>(out);
    const int64_t row_bytes = dims() * size_of(type());
    const nb::gil_scoped_acquire gil;
    for (const int64_t end = first + count; first < end;) {
      const int64_t piece_rows = std::min(end - first, layout_.piece_rows - first % layout_.piece_rows);
      const nb::object operand = read_(first, piece_rows);
      const MatrixView& piece = nb::cast<const Operand&>(operand).rows.view;
      if (piece.rows != piece_rows || piece.dims != dims() || piece.type != type())
        throw nb::value_error("a slice of rows has the wrong shape or type");
      for (int64_t row = 0; row < piece_rows; ++row, next += row_bytes) {
        std::memcpy(next, static_cast<const std::byte*>(piece.data) + row * piece.row_stride * size_of(type()),
                    static_cast<size_t>(row_bytes));
      }
      first += piece_rows;
    }
  }

 private:
  Layout layout_;
  nb::callable read_;
};

std::unique_ptr<Operand> from_callback(int64_t rows, int64_t dims, int type, int64_t chunk_rows, int64_t piece_rows,
                                       int64_t overhead_bytes, nb::callable read) {
  const CallbackSource::Layout layout{rows, dims, static_cast<DType>(type), chunk_rows, piece_rows, overhead_bytes};
  auto source = std::make_unique<CallbackSource>(layout, std::move(read));
  auto operand = from_source(*source);
  operand->own_source = std::move(source);
  return operand;
}

/// Reads a source into memory, for centroids.
void load(Operand& operand, uintptr_t address) {
  const RowSource& source = *operand.rows.source;
  void* memory = reinterpret_cast<void*>(address);
  const nb::gil_scoped_release released;
  source.read(0, source.rows(), memory);
}

}  // namespace

void bind_operands(nb::module_& module) {
  const nb::class_<RowSource> source(module, "Source");
  nb::class_<Operand>(module, "Operand")
      .def_ro("shape", &Operand::shape)
      .def_ro("gpu", &Operand::gpu)
      .def_prop_ro("source_type", [](const Operand& operand) { return static_cast<int>(operand.rows.source->type()); })
      .def("load", &load)
      .def("split", [](Operand& operand, std::vector<int64_t> row_offsets) {
        operand.row_offsets = std::move(row_offsets);
        operand.rows.view.row_offsets = operand.row_offsets;
        operand.rows.view.problems = std::ssize(operand.row_offsets) - 1;
      });
  module.def("import_array", &import_array);
  module.def("from_source", &from_source, nb::keep_alive<0, 1>());
  module.def("from_callback", &from_callback);
}

}  // namespace flashkmeans::python
