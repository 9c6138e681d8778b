#include "tables/schema.hpp"

#include <arrow/extension_type.h>
#include <arrow/type_traits.h>
#include <arrow/util/key_value_metadata.h>

#include <algorithm>
#include <charconv>
#include <stdexcept>

namespace flashkmeans::tables {
namespace {

std::optional<io::Scalar> scalar_of(arrow::Type::type id) {
  using io::Scalar;
  switch (id) {
    case arrow::Type::BOOL: return Scalar::boolean;
    case arrow::Type::UINT8: return Scalar::u8;
    case arrow::Type::INT8: return Scalar::i8;
    case arrow::Type::UINT16: return Scalar::u16;
    case arrow::Type::INT16: return Scalar::i16;
    case arrow::Type::UINT32: return Scalar::u32;
    case arrow::Type::INT32: return Scalar::i32;
    case arrow::Type::UINT64: return Scalar::u64;
    case arrow::Type::INT64: return Scalar::i64;
    case arrow::Type::HALF_FLOAT: return Scalar::f16;
    case arrow::Type::FLOAT: return Scalar::f32;
    case arrow::Type::DOUBLE:
    case arrow::Type::DECIMAL32:
    case arrow::Type::DECIMAL64:
    case arrow::Type::DECIMAL128: return Scalar::f64;
    default: return std::nullopt;
  }
}

int leaves_of(const std::shared_ptr<arrow::DataType>& type) {
  int leaves = 0;
  const auto storage = storage_of(type);
  for (const auto& field : storage->fields()) leaves += leaves_of(field->type());
  return std::max(leaves, 1);
}

Column describe_column(std::string name, Place& place) {
  constexpr int64_t kAbsurdLength = INT32_MAX;
  Column column;
  column.name = std::move(name);
  column.type = place.type->ToString();
  column.fixed_length = 1;
  for (place.item = storage_of(place.type); arrow::is_list(place.item->id());) {
    const auto* fixed = dynamic_cast<const arrow::FixedSizeListType*>(place.item.get());
    column.fixed_length = std::min(column.fixed_length * (fixed != nullptr ? fixed->list_size() : 0), kAbsurdLength);
    column.is_list = true;
    place.item = storage_of(place.item->field(0)->type());
  }
  column.scalar = scalar_of(place.item->id());
  column.can_be_id = place.path.size() == 1 && storage_of(place.type)->num_fields() == 0;
  return column;
}

void add_columns(const arrow::FieldVector& fields, const std::string& prefix, Place place, Table& table,
                 std::vector<Place>& places) {
  place.path.push_back(0);
  for (const auto& field : fields) {
    place.type = field->type();
    if (const auto storage = storage_of(place.type); storage->id() == arrow::Type::STRUCT) {
      add_columns(storage->fields(), prefix + field->name() + ".", place, table, places);
    } else {
      table.columns.push_back(describe_column(prefix + field->name(), place));
      places.push_back(place);
    }
    ++place.path.back();
    place.leaf += leaves_of(place.type);
  }
}

}  // namespace

std::shared_ptr<arrow::DataType> storage_of(const std::shared_ptr<arrow::DataType>& type) {
  return type->id() == arrow::Type::EXTENSION ? static_cast<const arrow::ExtensionType&>(*type).storage_type() : type;
}

int64_t bytes_as_read(const arrow::DataType& item) {
  return arrow::is_decimal(item.id()) ? int64_t{sizeof(double)} : std::max(item.bit_width() / 8, 1);
}

double nearest_double(const arrow::Decimal128& digits, int32_t scale) {
  // Where a double holds both exactly, one division rounds correctly.
  constexpr int32_t kExactDigits = 15;
  if (scale >= 0 && scale <= kExactDigits && digits.FitsInPrecision(kExactDigits)) {
    return static_cast<double>(static_cast<int64_t>(digits)) /
           static_cast<double>(arrow::Decimal128::GetScaleMultiplier(scale).low_bits());
  }
  const std::string text = digits.ToIntegerString() + 'e' + std::to_string(-int64_t{scale});
  double value = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), value).ec != std::errc()) {
    throw std::runtime_error("the decimal " + text + " is out of range");
  }
  return value;
}

std::vector<Place> describe_schema(const arrow::Schema& schema, Table& table) {
  std::vector<Place> places;
  add_columns(schema.fields(), "", {}, table, places);
  if (schema.metadata()) table.pandas_metadata = schema.metadata()->Get("pandas").ValueOr("");
  return places;
}

void LengthPoll::add(int64_t length) {
  if (length == 0) return;
  ++votes_[length];
  ++voters_;
}

int64_t LengthPoll::winner() const {
  std::pair<int64_t, int64_t> best;
  for (const auto& [length, votes] : votes_) best = std::max(best, {votes, length});
  return best.second;
}

}  // namespace flashkmeans::tables
