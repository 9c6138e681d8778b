#include "tables/arrow_ids.hpp"

#include <arrow/compute/cast.h>
#include <arrow/extension_type.h>

#include "tables/parts.hpp"
#include "tables/schema.hpp"

namespace flashkmeans::tables {
namespace {

/// Without any dictionary or extension around it.
arrow::Type::type plain_id_of(const std::shared_ptr<arrow::DataType>& type) {
  const auto* dictionary = dynamic_cast<const arrow::DictionaryType*>(type.get());
  return storage_of(dictionary != nullptr ? dictionary->value_type() : type)->id();
}

io::IdType id_type_of(const std::shared_ptr<arrow::DataType>& type) {
  const arrow::Type::type id = plain_id_of(type);
  const bool is_text = arrow::is_string(id) || id == arrow::Type::STRING_VIEW;
  return {is_text                 ? io::IdKind::text
          : arrow::is_integer(id) ? io::IdKind::integer
                                  : io::IdKind::other,
          type->ToString()};
}

/// Polars' categories are a dictionary of string views, which Arrow can neither cast nor write to Parquet.
std::shared_ptr<arrow::DataType> workable(std::shared_ptr<arrow::DataType> type) {
  const auto* dictionary = dynamic_cast<const arrow::DictionaryType*>(type.get());
  if (dictionary == nullptr || dictionary->value_type()->id() != arrow::Type::STRING_VIEW) return type;
  return arrow::dictionary(dictionary->index_type(), arrow::utf8(), dictionary->ordered());
}

std::string hexadecimal(std::string_view bytes, bool is_uuid) {
  constexpr std::string_view kNibbles = "0123456789abcdef";
  std::string text;
  for (size_t at = 0; at < bytes.size(); ++at) {
    if (is_uuid && at >= 4 && at <= 10 && at % 2 == 0) text += '-';
    text += kNibbles[static_cast<uint8_t>(bytes[at]) >> 4];
    text += kNibbles[bytes[at] & 15];
  }
  return text;
}

}  // namespace

ArrowIds::ArrowIds(std::string column_name, std::shared_ptr<arrow::DataType> stored_type, Start start)
    : Ids(std::move(column_name), id_type_of(stored_type)),
      arrow_type_(workable(std::move(stored_type))),
      start_(std::move(start)) {}

arrow::ArrayVector ArrowIds::arrays(int64_t first, int64_t count) const {
  const auto mark = bookmarks_->borrow();
  arrow::ArrayVector pieces;
  for (const int64_t end = first + count; first < end;) {
    if (mark->owner != serial_ || first < mark->scan.first || first >= mark->scan.end) {
      *mark = {};
      *mark = {serial_, start_(first), nullptr};
    }
    while (!mark->piece || first >= mark->scan.first + mark->piece->length()) {
      if (mark->piece) mark->scan.first += std::exchange(mark->piece, nullptr)->length();
      std::shared_ptr<arrow::Array> piece = mark->scan.next();
      if (!piece) throw std::runtime_error("there are fewer ids than rows");
      check(piece->ValidateFull());
      mark->piece = checked(arrow::compute::Cast(*piece, arrow_type_));
    }
    pieces.push_back(mark->piece->Slice(first - mark->scan.first, end - first));
    first += pieces.back()->length();
  }
  return pieces;
}

void ArrowIds::read(int64_t first, std::span<std::string> out) const {
  const arrow::Type::type id = plain_id_of(arrow_type_);
  const bool is_bytes = id == arrow::Type::BINARY || id == arrow::Type::LARGE_BINARY ||
                        id == arrow::Type::BINARY_VIEW || id == arrow::Type::FIXED_SIZE_BINARY;
  const bool is_uuid = type.arrow_name == "extension<arrow.uuid>";
  auto next = out.begin();
  for (std::shared_ptr<arrow::Array> piece : arrays(first, std::ssize(out))) {
    if (piece->type_id() == arrow::Type::EXTENSION) piece = static_cast<arrow::ExtensionArray&>(*piece).storage();
    const auto cast = checked(arrow::compute::Cast(*piece, is_bytes ? arrow::large_binary() : arrow::large_utf8()));
    for (const std::optional<std::string_view> cell : static_cast<const arrow::LargeBinaryArray&>(*cast)) {
      *next++ = is_bytes ? hexadecimal(cell.value_or(""), is_uuid) : std::string(cell.value_or(""));
    }
  }
}

}  // namespace flashkmeans::tables
