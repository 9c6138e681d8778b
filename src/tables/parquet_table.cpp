// A Parquet file's columns and ids.
#include <parquet/arrow/reader.h>

#include "tables/arrow_ids.hpp"
#include "tables/parquet_values.hpp"

namespace flashkmeans::tables {
namespace {

std::shared_ptr<parquet::arrow::FileReader> arrow_reader(const std::string& path) {
  constexpr int64_t kBatchRows = 16384;
  parquet::ArrowReaderProperties properties(false);
  properties.set_pre_buffer(false);
  properties.set_batch_size(kBatchRows);
  properties.set_arrow_extensions_enabled(true);
  parquet::arrow::FileReaderBuilder builder;
  check(builder.OpenFile(path, false, reader_properties()));
  return checked(builder.memory_pool(allocator())->properties(properties)->Build());
}

ArrowIds::Scan scan_row_groups(const std::string& path, int leaf, int64_t row) {
  const auto file = arrow_reader(path);
  const std::vector<int64_t> starts = row_group_starts(*file->parquet_reader()->metadata());
  if (row >= starts.back()) throw std::runtime_error("there are fewer ids than rows");
  // A scan takes in several small row groups, since parsing the footer for each would take quadratic time.
  constexpr int64_t kLeastRows = 1 << 20;
  const auto first = static_cast<int>(std::ranges::upper_bound(starts, row) - starts.begin() - 1);
  std::vector<int> groups;
  for (int group = first; group + 1 < std::ssize(starts) && starts[group] - starts[first] < kLeastRows; ++group) {
    groups.push_back(group);
  }
  const std::shared_ptr<arrow::RecordBatchReader> batches = checked(file->GetRecordBatchReader(groups, {leaf}));
  return {starts[first], starts[groups.back() + 1], [file, batches] {
            const auto batch = checked(batches->Next());
            return batch ? batch->column(0) : nullptr;
          }};
}

class ParquetTable final : public Table {
 public:
  explicit ParquetTable(std::string path) : path_(std::move(path)) {
    const auto file = arrow_reader(path_);
    footer_ = file->parquet_reader()->metadata();
    std::shared_ptr<arrow::Schema> schema;
    check(file->GetSchema(&schema));
    places_ = describe_schema(*schema, *this);
    rows = row_group_starts(*footer_).back();
  }

  [[nodiscard]] std::unique_ptr<Values> values(std::span<const size_t> chosen, bool expect_flaws) const override {
    std::vector<Place> places;
    for (const size_t column : chosen) places.push_back(places_[column]);
    return std::make_unique<ParquetValues>(path_, *footer_, places, columns[chosen.front()].fixed_length, expect_flaws);
  }

  [[nodiscard]] std::shared_ptr<const io::Ids> ids(size_t column) const override {
    return std::make_shared<ArrowIds>(columns[column].name, places_[column].type,
                                      std::bind_front(scan_row_groups, path_, places_[column].leaf));
  }

 private:
  std::string path_;
  std::shared_ptr<parquet::FileMetaData> footer_;
  std::vector<Place> places_;
};

}  // namespace

std::unique_ptr<Table> open_parquet(const std::string& path) { return std::make_unique<ParquetTable>(path); }

}  // namespace flashkmeans::tables
