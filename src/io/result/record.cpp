#include "io/result/record.hpp"

#include <zlib.h>

#include <algorithm>

#include "engine/stages/balance/limit.hpp"
#include "io/result/archive.hpp"
#include "io/text.hpp"

namespace flashkmeans::io {
namespace {

template <class Record, class Visitor>
void for_each_attribute(Record& record, const Visitor& visit) {
  visit("command", record.command);
  visit("rows", record.rows);
  visit("skipped_rows", record.skipped_rows);
  visit("dims", record.dims);
  visit("inertia", record.summary.inertia);
  visit("iterations", record.summary.iterations);
  visit("converged", record.summary.converged);
  visit("program_version", record.program_version);
  visit("command_line", record.command_line);
  visit("working_directory", record.working_directory);
  visit("device", record.device);
  visit("ranks", record.ranks);
  visit("resumed", record.resumed);
  visit("seconds", record.total_seconds);
  visit("seconds_checking", record.seconds.checking);
  visit("seconds_seeding", record.seconds.seeding);
  visit("seconds_iterating", record.seconds.iterating);
  visit("seconds_labelling", record.seconds.labelling);
}

/// A table is a group with one array for each member of its rows.
template <class Visitor>
void for_each_column(const IterationStats* /*table*/, const Visitor& visit) {
  visit("/inertia", &IterationStats::inertia);
  visit("/shift", &IterationStats::shift);
  visit("/changed", &IterationStats::changed);
  visit("/refilled", &IterationStats::refilled);
}

template <class Visitor>
void for_each_column(const Shard* /*table*/, const Visitor& visit) {
  visit("/path", &Shard::path);
  visit("/dataset", &Shard::dataset);
  visit("/first_row", &Shard::first_row);
  visit("/rows", &Shard::rows);
}

template <class Visitor>
void for_each_column(const ListedCluster* /*table*/, const Visitor& visit) {
  visit("/cluster", &ListedCluster::cluster);
  visit("/reason", &ListedCluster::reason);
}

template <class Visitor>
void for_each_column(const ExampleRow* /*table*/, const Visitor& visit) {
  visit("/cluster", &ExampleRow::cluster);
  visit("/row", &ExampleRow::row);
  visit("/distance", &ExampleRow::distance);
  visit("/id", &ExampleRow::id);
}

template <class Visitor>
void for_each_column(const DistanceBin* /*table*/, const Visitor& visit) {
  visit("/low", &DistanceBin::low);
  visit("/high", &DistanceBin::high);
  visit("/rows", &DistanceBin::rows);
}

template <class Visitor>
void for_each_table(auto& profile, const Visitor& visit) {
  visit("profile/listed", profile.listed);
  visit("profile/typical", profile.typical);
  visit("profile/outlying", profile.outlying);
  visit("profile/histogram", profile.histogram);
}

template <class Row>
void write_table(ArchiveWriter& archive, const std::string& group, std::span<const Row> table) {
  for_each_column(table.data(), [&]<class T>(const char* name, T Row::* member) {
    std::vector<T> column(table.size());
    std::ranges::transform(table, column.begin(), member);
    archive.add(group + name, column);
  });
}

template <class Row>
std::vector<Row> read_table(const ArchiveReader& archive, const std::string& group) {
  std::vector<Row> table;
  bool sized = false;
  for_each_column(table.data(), [&]<class T>(const char* name, T Row::* member) {
    std::vector<T> column;
    if constexpr (std::is_same_v<T, std::string>) {
      column = archive.texts(group + name);
    } else {
      column = archive.all<T>(group + name);
    }
    if (!std::exchange(sized, true)) table.resize(column.size());
    if (column.size() != table.size()) refuse(archive.path(), "the arrays in ", group, " differ in length");
    for (size_t row = 0; row < table.size(); ++row) table[row].*member = std::move(column[row]);
  });
  return table;
}

}  // namespace

int64_t size_limit_of(const RunRecord& record) {
  const Settings& settings = record.settings;
  return engine::most_rows({settings.max_size, settings.balance}, record.rows - record.skipped_rows, settings.clusters);
}

uint64_t checksum(std::span<const double> values, uint64_t before) {
  if (values.empty()) return before;
  return crc32_z(before, reinterpret_cast<const Bytef*>(values.data()), values.size_bytes());
}

void write_settings(ArchiveWriter& archive, const Settings& settings) {
  for_each_setting([&](const char* name, const char* /*flag*/, auto member) { archive.set(name, settings.*member); });
}

Settings read_settings(const ArchiveReader& archive) {
  Settings settings;
  for_each_setting([&](const char* name, const char* /*flag*/, auto member) { archive.get(name, settings.*member); });
  return settings;
}

void write_history(ArchiveWriter& archive, const std::string& group, std::span<const IterationStats> history) {
  write_table(archive, group, history);
}

std::vector<IterationStats> read_history(const ArchiveReader& archive, const std::string& group) {
  return read_table<IterationStats>(archive, group);
}

int64_t record_bytes(const RunRecord& record) {
  constexpr int64_t kBytesForAnEntry = 128;
  constexpr int kLongestLikelyRun = 10'000;
  int64_t text = std::ssize(record.command_line) + std::ssize(record.working_directory);
  for (const Shard& shard : record.shards) text += std::ssize(shard.path) + std::ssize(shard.dataset);
  const int64_t entries = std::ssize(record.shards) + std::min(record.settings.max_iter, kLongestLikelyRun);
  constexpr int64_t kProfileTables = 256 << 10;
  const int64_t profile =
      std::min(kProfileTables, record.rows * kBytesForAnEntry) + record.settings.clusters * int64_t{sizeof(double)};
  return 2 * text + entries * kBytesForAnEntry + stored_bytes(record.folders) + stored_bytes(record.columns) + profile;
}

void write_record(ArchiveWriter& archive, const RunRecord& record) {
  for_each_attribute(record, [&](const char* name, const auto& value) { archive.set(name, value); });
  write_settings(archive, record.settings);
  write_history(archive, "history", record.summary.history);
  archive.add("history/seconds", record.seconds.iterations);
  write_table(archive, "shards", std::span(record.shards));
  if (!record.folders.empty()) archive.add("shards/folders", record.folders);
  if (!record.columns.empty()) archive.add("columns", record.columns);
  if (record.profile.mean_distances.empty()) return;
  archive.add("profile/mean_distances", record.profile.mean_distances);
  for_each_table(record.profile,
                 [&](const char* group, const auto& table) { write_table(archive, group, std::span(table)); });
}

RunRecord read_record(const ArchiveReader& archive) {
  RunRecord record;
  for_each_attribute(record, [&](const char* name, auto& value) { archive.get(name, value); });
  record.settings = read_settings(archive);
  record.summary.history = read_history(archive, "history");
  record.seconds.iterations = archive.all<double>("history/seconds");
  record.shards = read_table<Shard>(archive, "shards");
  record.folders = archive.texts("shards/folders");
  record.columns = archive.texts("columns");
  record.profile.mean_distances = archive.all<double>("profile/mean_distances");
  for_each_table(record.profile, [&]<class Row>(const char* group, std::vector<Row>& table) {
    table = read_table<Row>(archive, group);
  });
  return record;
}

}  // namespace flashkmeans::io
