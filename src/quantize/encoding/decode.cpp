#include "quantize/encoding/decode.hpp"

#include <algorithm>

#include "quantize/encoding/device_codebooks.hpp"

namespace flashkmeans::quantize {
namespace {

struct DecodingArrays {
  DecodingArrays(Carver& carver, const Call& call, const Model& model, int64_t piece_rows)
      : device(carver, call, model),
        bad(carver.device<BadCodes>(1)),
        inverse(carver.device<double>(std::ssize(model.rotation))),
        covered(carver.device<double>(model.rotation.empty() ? 0 : piece_rows * model.dims())),
        turned_back(carver.device<double>(model.rotation.empty() ? 0 : piece_rows * model.dims())) {}

  DeviceCodebooks device;
  BadCodes* bad;
  double* inverse;
  double* covered;
  double* turned_back;
};

std::vector<double> transposed(const std::vector<double>& matrix, int64_t side) {
  std::vector<double> result(matrix.size());
  for (int64_t i = 0; i < std::ssize(matrix); ++i) result[i] = matrix[i % side * side + i / side];
  return result;
}

void refuse_bad_codes(const Model& model, const BadCodes& bad) {
  using std::to_string;
  if (bad.code != 0) {
    throw Error(ErrorCode::invalid_data, "a code is " + to_string(bad.code & 0xffff) + ", but its codebook has " +
                                             to_string(model.sizes[bad.code >> 16]) + " centroids");
  }
  if (bad.label != 0) {
    throw Error(ErrorCode::invalid_data, "a label is " + to_string(static_cast<int32_t>(bad.label)) +
                                             ", but there are " + to_string(model.coarse_clusters()) +
                                             " coarse centroids");
  }
}

}  // namespace

void decode(Call& call, const Model& model, const Codes& codes, DType type, void* out) {
  require(!model.centroids.empty(), "the quantizer has not been trained");
  require(type == DType::f32 || type == DType::f64, "codes are decoded to f32 or f64");
  const int64_t levels = codes.levels != 0 ? codes.levels : model.books();
  require(levels == model.books() || (model.is_residual() && levels > 0 && levels < model.books()),
          "levels is " + std::to_string(levels) + ", but must be " + (model.is_residual() ? "from 1 to " : "") +
              std::to_string(model.books()));
  if (codes.rows == 0) return;
  require(codes.rows > 0 && codes.codes != nullptr && out != nullptr,
          "decode needs codes, their number of rows and an output");
  require((codes.labels == nullptr) == model.coarse->empty(),
          codes.labels == nullptr ? "the quantizer has coarse centroids, so decoding needs the rows' labels"
                                  : "there are no labels without coarse centroids");

  constexpr int64_t kMostBytes = 32 << 20;
  const int64_t dims = model.dims();
  const int64_t bytes = call.stated_budget() > 0 ? std::min(kMostBytes, call.stated_budget() / 4) : kMostBytes;
  const int64_t piece_rows = model.rotation.empty() ? codes.rows : std::clamp<int64_t>(bytes / 8 / dims, 1, codes.rows);
  auto own = engine::take_workspace<DecodingArrays>(call.exec.memory, call, model, piece_rows);
  own.device.load(call, model);
  call.exec.copy_now(own.inverse, transposed(model.rotation, dims).data(), std::ssize(model.rotation));
  call.exec.zero(own.bad, 1);
  for (int64_t first = 0; first < codes.rows; first += piece_rows) {
    const int64_t rows = std::min(piece_rows, codes.rows - first);
    Decode step{.books = own.device.books,
                .codes = static_cast<const std::byte*>(codes.codes) + first * levels * model.shape.code_bytes(),
                .code_bytes = model.shape.code_bytes(),
                .base = nullptr,
                .coarse = own.device.coarse,
                .labels = codes.labels != nullptr ? codes.labels + first : nullptr,
                .as_float = type == DType::f32,
                .out = static_cast<std::byte*>(out) + first * dims * size_of(type),
                .bad = own.bad};
    step.books.count = static_cast<int32_t>(levels);
    if (!model.rotation.empty()) {
      call.ops.for_each(
          rows, model.dims(),
          Decode{step.books, step.codes, step.code_bytes, nullptr, {}, nullptr, false, own.covered, own.bad});
      call.ops.multiply(product_of<double>(own.covered, own.inverse, own.turned_back, rows, dims, dims));
      step.base = own.turned_back;
      step.books.count = 0;
    }
    call.ops.for_each(rows, model.dims(), step);
  }
  refuse_bad_codes(model, call.exec.download(own.bad, 1)[0]);
}

}  // namespace flashkmeans::quantize
