#include "tables/array_rows.hpp"

#include <arrow/extension_type.h>
#include <arrow/util/bitmap_ops.h>
#include <arrow/util/decimal.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>

#include "tables/schema.hpp"

namespace flashkmeans::tables {
namespace {

std::shared_ptr<arrow::Array> stored_array(const std::shared_ptr<arrow::Array>& array) {
  return array->type_id() == arrow::Type::EXTENSION ? static_cast<arrow::ExtensionArray&>(*array).storage() : array;
}

template <class Visitor>
auto visit_list(const arrow::Array& list, Visitor visit) {
  if (list.type_id() == arrow::Type::LIST) return visit(static_cast<const arrow::ListArray&>(list));
  if (list.type_id() == arrow::Type::LARGE_LIST) return visit(static_cast<const arrow::LargeListArray&>(list));
  return visit(static_cast<const arrow::FixedSizeListArray&>(list));
}

bool has_null(const arrow::Array& array, int64_t begin, int64_t end) {
  const uint8_t* valid = array.null_bitmap_data();
  return valid != nullptr && arrow::internal::CountSetBits(valid, array.offset() + begin, end - begin) < end - begin;
}

arrow::Decimal128 digits_at(const arrow::FixedSizeBinaryArray& decimals, int64_t at) {
  const uint8_t* bytes = decimals.GetValue(at);
  if (decimals.type_id() == arrow::Type::DECIMAL32) return arrow::Decimal32(bytes).value();
  if (decimals.type_id() == arrow::Type::DECIMAL64) return arrow::Decimal64(bytes).value();
  return arrow::Decimal128(bytes);
}

}  // namespace

ArrayRows::ArrayRows(const std::shared_ptr<arrow::Array>& field, std::span<const int> members)
    : numbers_(stored_array(field)) {
  for (const int member : members) {
    structs_.push_back(numbers_);
    numbers_ = stored_array(static_cast<arrow::StructArray&>(*numbers_).field(member));
  }
  while (arrow::is_list(numbers_->type_id())) {
    lists_.push_back(numbers_);
    numbers_ = stored_array(visit_list(*numbers_, [](const auto& list) { return list.values(); }));
  }
  value_bytes_ = bytes_as_read(*numbers_->type());
}

ArrayRows::Span ArrayRows::locate(int64_t first, int64_t count) const {
  Span span = {first, first + count};
  for (const auto& outer : structs_) span.has_null |= has_null(*outer, span.begin, span.end);
  for (const auto& outer : lists_) {
    if (span.size() == 0) break;
    span.has_null |= has_null(*outer, span.begin, span.end);
    visit_list(*outer, [&](const auto& list) {
      span = {list.value_offset(span.begin), list.value_offset(span.end), span.has_null};
      if (span.begin < 0 || span.begin > span.end || span.end > list.values()->length()) {
        throw std::runtime_error("the offsets of a list are damaged");
      }
    });
  }
  if (span.size() > 0) span.has_null |= has_null(*numbers_, span.begin, span.end);
  return span;
}

int64_t ArrayRows::length(int64_t row) const {
  const auto is_null = [row](const auto& array) { return array->IsNull(row); };
  return std::ranges::any_of(structs_, is_null) || is_null(is_list() ? lists_.front() : numbers_)
             ? 0
             : locate(row, 1).size();
}

void ArrayRows::copy(const Span& span, std::byte* out) const {
  if (numbers_->type_id() == arrow::Type::BOOL) {
    const auto& bits = static_cast<const arrow::BooleanArray&>(*numbers_);
    for (int64_t at = span.begin; at < span.end; ++at) *out++ = static_cast<std::byte>(bits.Value(at));
  } else if (arrow::is_decimal(numbers_->type_id())) {
    const auto& decimals = static_cast<const arrow::FixedSizeBinaryArray&>(*numbers_);
    const int32_t scale = static_cast<const arrow::DecimalType&>(*decimals.type()).scale();
    for (int64_t at = span.begin; at < span.end; ++at, out += sizeof(double)) {
      const double value = nearest_double(digits_at(decimals, at), scale);
      std::memcpy(out, &value, sizeof(double));
    }
  } else {
    std::memcpy(out, numbers_->data()->buffers[1]->data() + (numbers_->offset() + span.begin) * value_bytes_,
                span.size() * value_bytes_);
  }
}

bool ArrayRows::is_unpacked() const {
  const auto& values = numbers_->data()->buffers[1];
  return values && values->size() > 0 && values->is_mutable();
}

}  // namespace flashkmeans::tables
