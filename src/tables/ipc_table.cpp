// The columns, values and ids of an Arrow file or stream.
#include <algorithm>

#include "tables/array_rows.hpp"
#include "tables/arrow_ids.hpp"
#include "tables/ipc_batches.hpp"
#include "tables/parts.hpp"
#include "tables/schema.hpp"

namespace flashkmeans::tables {
namespace {

class IpcValues final : public Values {
 public:
  IpcValues(std::shared_ptr<const IpcBatches> batches, std::vector<std::vector<int>> paths, int64_t fixed_length)
      : batches_(std::move(batches)), paths_(std::move(paths)) {
    for (size_t batch = 0; batch < batches_->count(); ++batch) group_rows = std::max(group_rows, height(batch));
    LengthPoll poll;
    bool is_compressed = false;
    int64_t value_bytes = sizeof(double);
    for (size_t batch = 0; batch < batches_->count() && !poll.is_complete(); ++batch) {
      const ArrayRows rows = load(batch, 0);
      is_compressed |= rows.is_unpacked();
      if (paths_.size() == 1) value_bytes = rows.value_bytes();
      for (int64_t row = 0; row < height(batch) && !poll.is_complete(); ++row) poll.add(rows.length(row));
    }
    length = fixed_length > 0 ? fixed_length : poll.winner();
    if (is_compressed) piece_rows = group_rows;
    // A compressed batch is held both as stored and unpacked.
    overhead_bytes = kMappedBytes + (is_compressed ? 2 * group_rows * length * value_bytes : 0);
    step_rows_ = std::max<int64_t>(kMappedBytes / 2 / std::max<int64_t>(length * value_bytes, 1), 1);
    layout = "batches of " + std::to_string(group_rows) + (is_compressed ? ", compressed" : "");
  }

  void read(size_t nth, int64_t first, int64_t count, void* out, std::vector<Flaw>& flaws) const override {
    const auto held = held_->borrow();
    auto* target = static_cast<std::byte*>(out);
    for (const int64_t end = first + count; first < end;) {
      const size_t batch = batches_->batch_of(first);
      if (const std::tuple key(serial_, batch, nth); !held->rows || held->key != key) {
        held->rows.reset();
        held->rows = load(batch, nth);
        held->key = key;
      }
      const int64_t rows = std::min({end - first, batches_->start(batch + 1) - first, step_rows_});
      copy_rows(*held->rows, batches_->start(batch), first, rows, target, flaws);
      target += rows * length * held->rows->value_bytes();
      first += rows;
      if (!held->rows->is_unpacked()) held->rows.reset();
    }
  }

 private:
  /// The file is mapped anew after about half of this, which gives its pages back.
  static constexpr int64_t kMappedBytes = 8 << 20;

  /// The batch that a thread unpacked last. All files share these.
  struct Held {
    std::tuple<uint64_t, size_t, size_t> key;
    std::optional<ArrayRows> rows;
  };

  [[nodiscard]] int64_t height(size_t batch) const { return batches_->start(batch + 1) - batches_->start(batch); }

  [[nodiscard]] ArrayRows load(size_t batch, size_t nth) const {
    const auto field = batches_->load(batch, paths_[nth].front());
    if (field->length() != height(batch)) throw std::runtime_error("a record batch has changed its height");
    return {field, std::span(paths_[nth]).subspan(1)};
  }

  void copy_rows(const ArrayRows& rows, int64_t batch_start, int64_t first, int64_t count, std::byte* out,
                 std::vector<Flaw>& flaws) const {
    if (const ArrayRows::Span all = rows.locate(first - batch_start, count); !rows.is_list() && !all.has_null) {
      return rows.copy(all, out);
    }
    for (int64_t row = first; row < first + count; ++row, out += length * rows.value_bytes()) {
      const ArrayRows::Span span = rows.locate(row - batch_start, 1);
      if (span.has_null || span.size() != length) {
        flaws.push_back({row, rows.length(row - batch_start)});
      } else {
        rows.copy(span, out);
      }
    }
  }

  std::shared_ptr<const IpcBatches> batches_;
  std::vector<std::vector<int>> paths_;
  int64_t step_rows_ = 1;
  uint64_t serial_ = new_serial();
  std::shared_ptr<io::Pool<Held>> held_ = io::Pool<Held>::shared();
};

class IpcTable final : public Table {
 public:
  IpcTable(const std::string& path, Container container) : batches_(std::make_shared<IpcBatches>(path, container)) {
    const auto schema = batches_->schema();
    places_ = describe_schema(*schema, *this);
    const auto cost = [&](const std::shared_ptr<arrow::Field>& field) {
      const auto type = storage_of(field->type());
      return std::tuple(!batches_->can_load(*type), type->num_fields() > 0, !arrow::is_primitive(type->id()));
    };
    const auto cheapest = std::ranges::min_element(schema->fields(), {}, cost);
    if (cheapest != schema->fields().end()) batches_->list(static_cast<int>(cheapest - schema->fields().begin()));
    rows = batches_->rows();
  }

  [[nodiscard]] std::unique_ptr<Values> values(std::span<const size_t> chosen, bool /*expect_flaws*/) const override {
    std::vector<std::vector<int>> paths;
    for (const size_t column : chosen) paths.push_back(places_[column].path);
    return std::make_unique<IpcValues>(batches_, std::move(paths), columns[chosen.front()].fixed_length);
  }

  [[nodiscard]] std::shared_ptr<const io::Ids> ids(size_t column) const override {
    const Place& place = places_[column];
    const bool seeks = batches_->can_load(*storage_of(place.type));
    const auto start = [batches = batches_, field = place.path.front(), seeks](int64_t row) -> ArrowIds::Scan {
      if (!seeks) return {0, batches->rows(), batches->replay(field)};
      const size_t batch = batches->batch_of(row);
      return {batches->start(batch), batches->start(batch + 1),
              [ids = batches->load(batch, field)]() mutable { return std::exchange(ids, nullptr); }};
    };
    return std::make_shared<ArrowIds>(columns[column].name, place.type, start);
  }

 private:
  std::shared_ptr<IpcBatches> batches_;
  std::vector<Place> places_;
};

}  // namespace

std::unique_ptr<Table> open_ipc(const std::string& path, Container container) {
  return std::make_unique<IpcTable>(path, container);
}

}  // namespace flashkmeans::tables
