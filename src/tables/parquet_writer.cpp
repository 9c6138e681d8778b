// A table of ids, clusters and distances, and lists of the nearest centroids.
#include <arrow/array/array_nested.h>
#include <arrow/array/builder_binary.h>
#include <arrow/array/builder_primitive.h>
#include <arrow/compute/cast.h>
#include <arrow/io/interfaces.h>
#include <arrow/table.h>
#include <parquet/arrow/writer.h>

#include "tables/arrow_ids.hpp"
#include "tables/parts.hpp"

namespace flashkmeans::tables {
namespace {

class SinkStream final : public arrow::io::OutputStream {
 public:
  explicit SinkStream(ByteSink sink) : sink_(std::move(sink)) {}

  arrow::Status Write(const void* data, int64_t bytes) override {
    try {
      sink_({static_cast<const char*>(data), static_cast<size_t>(bytes)});
    } catch (const std::exception& error) {  // Arrow also writes from destructors.
      return arrow::Status::IOError(error.what());
    }
    written_ += bytes;
    return arrow::Status::OK();
  }
  [[nodiscard]] arrow::Result<int64_t> Tell() const override { return written_; }
  arrow::Status Close() override { return arrow::Status::OK(); }
  [[nodiscard]] bool closed() const override { return false; }

 private:
  ByteSink sink_;
  int64_t written_ = 0;
};

std::shared_ptr<arrow::DataType> written_type(const IdColumn& id) {
  if (!id.type.arrow_name.empty()) return static_cast<const ArrowIds*>(id.example)->arrow_type();
  return id.type.kind == io::IdKind::integer ? arrow::int64() : arrow::utf8();
}

template <class T>
std::shared_ptr<arrow::ChunkedArray> column_of(std::span<const T> values) {
  using Array = typename arrow::CTypeTraits<T>::ArrayType;
  return std::make_shared<arrow::ChunkedArray>(
      std::make_shared<Array>(std::ssize(values), arrow::Buffer::Wrap(values.data(), values.size())));
}

template <class T>
std::shared_ptr<arrow::ChunkedArray> lists_of(std::span<const T> values, int32_t length) {
  return std::make_shared<arrow::ChunkedArray>(
      checked(arrow::FixedSizeListArray::FromArrays(column_of(values)->chunk(0), length)));
}

std::shared_ptr<arrow::Schema> table_schema(const IdColumn& id, int32_t nearest) {
  arrow::FieldVector fields = {arrow::field(id.name, written_type(id)), arrow::field("cluster", arrow::int32()),
                               arrow::field("distance", arrow::float64())};
  if (nearest > 0) {
    fields.push_back(arrow::field("nearest", arrow::fixed_size_list(arrow::int32(), nearest)));
    fields.push_back(arrow::field("nearest_distances", arrow::fixed_size_list(arrow::float64(), nearest)));
  }
  return arrow::schema(fields);
}

std::shared_ptr<arrow::Array> row_numbers(int64_t first, int64_t count) {
  arrow::Int64Builder numbers(allocator());
  for (int64_t row = first; row < first + count; ++row) check(numbers.Append(row));
  return checked(numbers.Finish());
}

class ParquetWriter final : public TableWriter {
 public:
  ParquetWriter(const IdColumn& id, int32_t nearest, ByteSink sink)
      : id_(id), nearest_(nearest), schema_(table_schema(id, nearest)) {
    parquet::WriterProperties::Builder properties;
    properties.memory_pool(allocator())->compression(parquet::Compression::SNAPPY);
    properties.disable_dictionary()->enable_dictionary("cluster");
    writer_ = checked(parquet::arrow::FileWriter::Open(
        *schema_, allocator(), std::make_shared<SinkStream>(std::move(sink)), properties.build(),
        parquet::ArrowWriterProperties::Builder().store_schema()->build()));
  }

  void write(const ClusterRows& rows) override {
    arrow::ArrayVector ids;
    if (id_.example == nullptr) ids.push_back(row_numbers(rows.first, std::ssize(rows.clusters)));
    for (const io::IdRange& range : rows.ids) append_ids(range, ids);
    arrow::ChunkedArrayVector columns = {checked(arrow::ChunkedArray::Make(ids)), column_of(rows.clusters),
                                         column_of(rows.distances)};
    if (nearest_ > 0) {
      columns.push_back(lists_of(rows.nearest, nearest_));
      columns.push_back(lists_of(rows.nearest_distances, nearest_));
    }
    const auto table = arrow::Table::Make(schema_, columns);
    check(writer_->WriteTable(*table, table->num_rows()));
  }

  void finish() override { check(writer_->Close()); }

 private:
  void append_ids(const io::IdRange& range, arrow::ArrayVector& ids) const {
    if (!id_.type.arrow_name.empty()) {
      const arrow::ArrayVector stored = static_cast<const ArrowIds*>(range.ids)->arrays(range.first, range.count);
      ids.insert(ids.end(), stored.begin(), stored.end());
      return;
    }
    std::vector<std::string> texts(range.count);
    range.ids->read(range.first, texts);
    arrow::BinaryBuilder bytes(allocator());
    for (const std::string& text : texts) {
      check(text.empty() && id_.type.kind == io::IdKind::integer ? bytes.AppendNull() : bytes.Append(text));
    }
    ids.push_back(checked(arrow::compute::Cast(*checked(bytes.Finish()), schema_->field(0)->type())));
  }

  IdColumn id_;
  int32_t nearest_;
  std::shared_ptr<arrow::Schema> schema_;
  std::unique_ptr<parquet::arrow::FileWriter> writer_;
};

}  // namespace

std::unique_ptr<TableWriter> new_parquet_writer(const IdColumn& id, int64_t nearest, ByteSink sink) {
  return std::make_unique<ParquetWriter>(id, static_cast<int32_t>(nearest), std::move(sink));
}

}  // namespace flashkmeans::tables
