// Any files that people have, as one `RowSource`.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "flashkmeans/rows.hpp"
#include "io/matrix.hpp"
#include "io/options.hpp"

namespace flashkmeans::io {

class SkippedRows;

/// Its rows are the stored ones.
struct Shard {
  std::string path;
  std::string dataset;
  int64_t first_row = 0;
  int64_t rows = 0;
};

/// The rows of one or more files, one after the other, in the narrowest engine type that holds them all exactly.
/// As a `RowSource` it has only the kept rows. Stored rows are those of the files, the skipped ones included.
class Input final : public RowSource {
 public:
  /// Refuses matrices of different widths. `notes` come before the matrices' own.
  explicit Input(std::vector<std::shared_ptr<const Matrix>> matrices, std::vector<std::string> notes = {},
                 int64_t memory_budget = 0);

  [[nodiscard]] int64_t rows() const override { return whole_->info.rows; }
  [[nodiscard]] int64_t dims() const override { return whole_->info.dims; }
  [[nodiscard]] DType type() const override { return exact_type(whole_->info.element.scalar); }
  void read(int64_t first, int64_t count, void* out) const override;
  [[nodiscard]] int64_t preferred_rows() const override { return whole_->info.preferred_rows; }
  [[nodiscard]] int64_t read_overhead_bytes() const override { return whole_->info.overhead_bytes; }
  /// "row 417 of a.h5", or "row 1017 (row 417 of b.csv, line 419)".
  [[nodiscard]] std::string describe_row(int64_t row) const override;

  /// These four are "mixed" where the shards differ.
  [[nodiscard]] const std::string& format() const { return whole_->info.format; }
  [[nodiscard]] const std::string& dataset() const { return whole_->info.dataset; }
  [[nodiscard]] const std::string& layout() const { return whole_->info.layout; }
  [[nodiscard]] const std::string& stored_type() const { return stored_type_; }
  /// A distinct name for each dimension, as the first file with names has them. Empty if there are no such names.
  [[nodiscard]] const std::vector<std::string>& column_names() const { return column_names_; }
  /// Choices made for the user, one line each, with the file's name.
  [[nodiscard]] const std::vector<std::string>& notes() const { return notes_; }
  /// One for each input file, in row order. Some may have no rows.
  [[nodiscard]] const std::vector<Shard>& shards() const { return shards_; }

  /// Finds the rows that hold a NaN, and leaves them out. Refuses an input that has no others.
  void skip_missing(const InputOptions& options);
  /// Leaves out the rows that another input of as many stored rows does. Null is none.
  void leave_out(std::shared_ptr<const SkippedRows> rows);
  /// Null if every row is kept.
  [[nodiscard]] const std::shared_ptr<const SkippedRows>& skipped() const { return skipped_; }
  [[nodiscard]] int64_t stored_rows() const { return shards_.back().first_row + shards_.back().rows; }
  [[nodiscard]] int64_t stored_row(int64_t kept_row) const;

  /// Whether every stored row has an id. The next two need that.
  [[nodiscard]] bool has_ids() const { return id_type_.has_value(); }
  [[nodiscard]] const std::string& id_name() const { return matrices_[shard_of(0)]->info.ids->name; }
  /// Where the shards' types differ, plain integers or plain text.
  [[nodiscard]] const IdType& id_type() const { return *id_type_; }
  /// The ids of consecutive stored rows, shard by shard; none if there are no ids.
  [[nodiscard]] std::vector<IdRange> id_ranges(int64_t first, int64_t count) const;
  /// The ids of some stored rows, which should ascend.
  [[nodiscard]] std::vector<std::string> id_texts(std::span<const int64_t> rows) const;

  /// Every file that is read, the targets of links and the sources of virtual datasets included.
  [[nodiscard]] const std::vector<FilePtr>& files() const { return whole_->info.files; }
  /// Whether `path` leads to one of `files()`, by whatever links.
  [[nodiscard]] bool depends_on(const std::string& path) const;
  /// Throws if one of `files()` was modified, replaced or removed since it was opened.
  void verify_unchanged() const;
  /// The same for the shards of some stored rows.
  void verify_unchanged(int64_t first, int64_t count) const;

 private:
  [[nodiscard]] size_t shard_of(int64_t stored_row) const;
  [[nodiscard]] std::optional<IdType> common_id_type() const;

  std::shared_ptr<const Matrix> whole_;
  std::vector<std::shared_ptr<const Matrix>> matrices_;
  std::vector<Shard> shards_;
  std::vector<std::string> notes_;
  std::string stored_type_;
  std::vector<std::string> column_names_;
  std::optional<IdType> id_type_;
  std::shared_ptr<const SkippedRows> skipped_;
};

/// Opens files in the order given. A folder stands for its data files in natural order.
std::unique_ptr<Input> open_input(std::span<const std::string> paths, const InputOptions& options = {});

struct Contents {
  std::string path;
  std::string format;
  int64_t bytes = 0;
  std::vector<ArrayInfo> arrays;
};

/// What each file holds, folders expanded. Unlike `open_input` it need not choose a dataset.
std::vector<Contents> list_contents(std::span<const std::string> paths, const InputOptions& options = {});

}  // namespace flashkmeans::io
