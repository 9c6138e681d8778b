// The opened inputs of a run, and the library options that go with them.
#pragma once

#include <cstdlib>
#include <memory>
#include <span>
#include <vector>

#include "cli/arguments.hpp"
#include "cli/console.hpp"
#include "cli/host_budget.hpp"
#include "io/input.hpp"
#include "io/result/record.hpp"

namespace flashkmeans::cli {

/// Opens the rows, and tells the user of the choices that this took. Their columns are matched with `columns`, which
/// are those of the file `model`.
std::unique_ptr<io::Input> open_rows(const Arguments& arguments, const Console& console,
                                     std::span<const std::string> columns = {}, const std::string& model = {});

/// A result, a checkpoint or any matrix.
std::unique_ptr<io::Input> open_centroids(SideInput file, const Arguments& arguments, const Console& console);
/// As many as fill `values`.
void read_leading_rows(const io::Input& file, std::span<double> values);

/// --sample as a number of rows, also where it gives a share.
int64_t sample_rows(const Arguments& arguments, const RowSource& rows);

/// Refuses what can be refused without the files.
void check_clustering_flags(const Arguments& arguments);

/// A plan with --search and the size limit, and with room for --nearest. A run gives it a sink for those.
Plan make_plan(const Arguments& arguments, const Resources& resources);

/// Drops what it is given. Without a sink, the library would hold all labels.
class IdleSink final : public RowSink, public NearestSink {
 public:
  explicit IdleSink(bool wants_distances) : wants_distances_(wants_distances) {}
  [[nodiscard]] bool wants_distances() const override { return wants_distances_; }
  void write(int64_t /*first*/, std::span<const int32_t> /*labels*/, std::span<const double> /*distances*/) override {}

 private:
  bool wants_distances_;
};

class Problem {
 public:
  /// Opens the rows, the start and the weights, and refuses them unless they fit each other and the host's budget.
  Problem(const Arguments& arguments, Resources resources, const Console& console);
  Problem(const Problem&) = delete;
  Problem& operator=(const Problem&) = delete;

  [[nodiscard]] const io::Input& rows() const { return *rows_; }
  /// The rows, the start and the weights, as far as they are given.
  [[nodiscard]] std::vector<const io::Input*> inputs() const;
  /// Throws if the rows or the weights changed since they were opened.
  void verify_unchanged() const;

  [[nodiscard]] const Options& options() const { return options_; }
  /// For --prices; otherwise empty.
  [[nodiscard]] std::span<const double> prices() const { return prices_; }
  /// With the library's share of the budget.
  [[nodiscard]] const Resources& resources() const { return resources_; }
  [[nodiscard]] const HostBudget& budget() const { return budget_; }
  /// The rows' names for their columns, or else the start's.
  [[nodiscard]] const std::vector<std::string>& columns() const { return columns_; }
  [[nodiscard]] io::Settings settings() const;
  [[nodiscard]] uint64_t first_row_checksum() const;

 private:
  void open_start(const Arguments& arguments, const Console& console);
  void check_start(const std::string& path);
  void settle_clusters(const Arguments& arguments);
  void divide_budget(const Arguments& arguments);
  [[noreturn]] void refuse_budget(const Arguments& arguments) const;
  void load_start(const Arguments& arguments);
  [[nodiscard]] std::span<double> start() const;

  std::unique_ptr<io::Input> rows_;
  std::unique_ptr<io::Input> weights_;
  std::unique_ptr<io::Input> start_file_;
  std::unique_ptr<double, void (*)(void*)> start_{nullptr, std::free};
  std::vector<std::string> columns_;
  Options options_;
  Method method_;
  SizeLimit limit_;
  std::vector<double> prices_;
  Resources resources_;
  HostBudget budget_;
};

}  // namespace flashkmeans::cli
