#include "tables/parquet_rows.hpp"

#include <arrow/util/decimal.h>

#include <algorithm>
#include <cstring>

#include "tables/parts.hpp"
#include "tables/schema.hpp"

namespace flashkmeans::tables {

void RowWalker::start(const parquet::ColumnDescriptor& column, const arrow::DataType& item,
                      std::unique_ptr<parquet::PageReader> pages) {
  column_ = &column;
  item_ = &item;
  reader_.reset();
  reader_ = parquet::ColumnReader::Make(column_, std::move(pages), allocator());
  value_bytes_ = bytes_as_read(item);
  levels_ = level_at_ = 0;
  repetitions_.fill(0);  // Arrow leaves them alone if the column is no list.
  if (refill() && repetitions_[0] != 0) next(nullptr, 0);
}

template <class Physical>
std::span<typename Physical::c_type> RowWalker::decode() {
  auto* values = reinterpret_cast<typename Physical::c_type*>(values_.data());
  int64_t count = 0;
  levels_ = static_cast<parquet::TypedColumnReader<Physical>&>(*reader_).ReadBatch(kBatchLevels, definitions_.data(),
                                                                                   repetitions_.data(), values, &count);
  has_nulls_ = count < levels_;
  level_at_ = value_at_ = 0;
  return {values, static_cast<size_t>(count)};
}

template <class Stored, class Convert>
void RowWalker::convert_in_place(std::span<Stored> values, Convert convert) {
  constexpr size_t kBytes = sizeof(convert(values[0]));
  for (size_t step = 0; step < values.size(); ++step) {
    const size_t at = kBytes > sizeof(Stored) ? values.size() - 1 - step : step;
    const auto converted = convert(values[at]);
    std::memcpy(&values_[at * kBytes], &converted, kBytes);
  }
}

/// Parquet has no integers of fewer than 32 bits.
template <class Integer>
void RowWalker::narrow(std::span<Integer> values) {
  if (const auto* decimal = dynamic_cast<const arrow::DecimalType*>(item_)) {
    convert_in_place(values, [&](Integer value) { return nearest_double(value, decimal->scale()); });
  } else if (value_bytes_ == 1) {
    convert_in_place(values, [](Integer value) { return static_cast<uint8_t>(value); });
  } else if (value_bytes_ == 2) {
    convert_in_place(values, [](Integer value) { return static_cast<uint16_t>(value); });
  }
}

/// Decimals and float16 are strings of bytes.
template <class Bytes, class Size>
void RowWalker::unpack(std::span<Bytes> values, Size size_of) {
  if (const auto* decimal = dynamic_cast<const arrow::DecimalType*>(item_)) {
    convert_in_place(values, [&](const Bytes& value) {
      return nearest_double(checked(arrow::Decimal128::FromBigEndian(value.ptr, size_of(value))), decimal->scale());
    });
  } else {
    convert_in_place(values,
                     [](const Bytes& value) { return static_cast<uint16_t>(value.ptr[0] | value.ptr[1] << 8); });
  }
}

bool RowWalker::refill() {
  switch (column_->physical_type()) {
    case parquet::Type::BOOLEAN: decode<parquet::BooleanType>(); break;
    case parquet::Type::FLOAT: decode<parquet::FloatType>(); break;
    case parquet::Type::DOUBLE: decode<parquet::DoubleType>(); break;
    case parquet::Type::INT32: narrow(decode<parquet::Int32Type>()); break;
    case parquet::Type::INT64: narrow(decode<parquet::Int64Type>()); break;
    case parquet::Type::FIXED_LEN_BYTE_ARRAY:
      unpack(decode<parquet::FLBAType>(), [&](const parquet::FLBA&) { return column_->type_length(); });
      break;
    case parquet::Type::BYTE_ARRAY:
      unpack(decode<parquet::ByteArrayType>(), [](const parquet::ByteArray& value) { return value.len; });
      break;
    default: throw std::runtime_error("the column holds no numbers");
  }
  return levels_ > 0;
}

/// Where the next row starts in the batch, or the batch's end. Checking a guess is vectorised; searching is not.
int64_t RowWalker::row_end(int64_t likely_levels) const {
  const int64_t guess = std::min(level_at_ + std::max<int64_t>(likely_levels, 1), levels_);
  int16_t least = 1;
  for (int64_t at = level_at_ + 1; at < guess; ++at) least = std::min(least, repetitions_[at]);
  const int16_t* all = repetitions_.data();
  return std::find(all + (least > 0 ? guess : level_at_ + 1), all + levels_, 0) - all;
}

RowWalker::Row RowWalker::take_until(int64_t end, std::byte* out) {
  Row taken = {end - level_at_, end - level_at_};
  if (has_nulls_) {
    taken.values =
        std::count(definitions_.begin() + level_at_, definitions_.begin() + end, column_->max_definition_level());
  }
  if (out != nullptr) std::memcpy(out, values_.data() + value_at_ * value_bytes_, taken.values * value_bytes_);
  level_at_ = end;
  value_at_ += taken.values;
  return taken;
}

RowWalker::Row RowWalker::next(std::byte* out, int64_t room) {
  Row row;
  while (level_at_ < levels_ || refill()) {
    if (row.levels > 0 && repetitions_[level_at_] == 0) break;
    const int64_t end = row_end(room - row.levels);
    const bool fits = out != nullptr && row.levels + end - level_at_ <= room;
    const Row part = take_until(end, fits ? out + row.levels * value_bytes_ : nullptr);
    row = {row.levels + part.levels, row.values + part.values};
  }
  return row;
}

int64_t RowWalker::next_values(std::byte* out, int64_t rows) {
  if (level_at_ == levels_) refill();
  return has_nulls_ ? 0 : take_until(std::min(level_at_ + rows, levels_), out).levels;
}

}  // namespace flashkmeans::tables
