// What result and checkpoint files say about the run that made them.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "flashkmeans/kmeans.hpp"
#include "io/input.hpp"
#include "io/result/profile.hpp"

namespace flashkmeans::io {

class ArchiveReader;
class ArchiveWriter;

/// Everything but the data that decides a result.
struct Settings {
  int64_t clusters = 0;
  std::string init = "kmeans++";  ///< Seeds the centroids that `start_rows` leaves open.
  int64_t start_rows = 0;
  uint64_t start_checksum = 0;
  int64_t frozen = 0;
  int max_iter = 0;
  double tol = 0;
  uint64_t seed = 0;
  int n_init = 1;
  std::string metric = "l2";
  std::string empty = "farthest";
  bool weighted = false;
  int64_t sample = 0;
  std::string method = "lloyd";
  double epochs = 0;
  bool no_labels = false;
  int64_t max_size = 0;
  double balance = 0;
  bool by_prices = false;

  [[nodiscard]] bool is_limited() const { return max_size > 0 || balance > 0; }
  [[nodiscard]] bool is_minibatch() const { return method == "minibatch"; }
};

/// Calls `visit(attribute, flag, member)` for each setting.
template <class Visitor>
void for_each_setting(const Visitor& visit) {
  visit("clusters", "-k", &Settings::clusters);
  visit("init", "--init", &Settings::init);
  visit("start_rows", "--init rows", &Settings::start_rows);
  visit("start_checksum", "--init checksum", &Settings::start_checksum);
  visit("frozen", "--frozen", &Settings::frozen);
  visit("max_iter", "--max-iter", &Settings::max_iter);
  visit("tol", "--tol", &Settings::tol);
  visit("seed", "--seed", &Settings::seed);
  visit("n_init", "--n-init", &Settings::n_init);
  visit("metric", "--metric", &Settings::metric);
  visit("empty", "--empty", &Settings::empty);
  visit("weighted", "--weights", &Settings::weighted);
  visit("sample", "--sample", &Settings::sample);
  visit("method", "--method", &Settings::method);
  visit("epochs", "--epochs", &Settings::epochs);
  visit("no_labels", "--no-labels", &Settings::no_labels);
  visit("max_size", "--max-size", &Settings::max_size);
  visit("balance", "--balance", &Settings::balance);
  visit("by_prices", "--prices", &Settings::by_prices);
}

struct RunRecord {
  std::string command;  ///< "fit" or "assign".
  int64_t rows = 0;
  int64_t skipped_rows = 0;  ///< Of those; their label is -1.
  int64_t dims = 0;
  int64_t nearest = 0;  ///< Centroids listed for each row. No setting, since it changes nothing else.
  Settings settings;
  Summary summary;
  std::vector<Shard> shards;
  std::vector<std::string> folders;  ///< The inputs that were folders, as absolute paths.
  std::vector<std::string> columns;  ///< A name for each dimension, or none.
  Profile profile;

  std::string program_version;
  std::string command_line;  ///< Quoted for a shell.
  std::string working_directory;
  std::string device;
  int ranks = 1;
  bool resumed = false;
  Timings seconds;  ///< After a resumption, only what followed it.
  double total_seconds = 0;
};

/// In rows, for a run that has one.
int64_t size_limit_of(const RunRecord& record);

/// CRC-32 of the values' bytes, continuing from `before`.
uint64_t checksum(std::span<const double> values, uint64_t before = 0);

void write_settings(ArchiveWriter& archive, const Settings& settings);
Settings read_settings(const ArchiveReader& archive);

void write_history(ArchiveWriter& archive, const std::string& group, std::span<const IterationStats> history);
std::vector<IterationStats> read_history(const ArchiveReader& archive, const std::string& group);

/// An upper bound on what `write_record` adds to a file.
int64_t record_bytes(const RunRecord& record);
void write_record(ArchiveWriter& archive, const RunRecord& record);
RunRecord read_record(const ArchiveReader& archive);

}  // namespace flashkmeans::io
