#include "cli/summary.hpp"

#include <unordered_set>

#include "cli/values.hpp"

namespace flashkmeans::cli {
namespace {

/// The number of distinct rows if it is below `enough`. It gives up on a large input.
std::optional<int64_t> few_distinct_rows(const RowSource& rows, int64_t enough) {
  constexpr int64_t kMostBytes = 256 << 20;
  constexpr int64_t kBlockBytes = 4 << 20;
  const int64_t row_bytes = rows.dims() * size_of(rows.type());
  if (rows.rows() > kMostBytes / row_bytes) return std::nullopt;
  const int64_t block_rows = std::max({kBlockBytes / row_bytes, rows.preferred_rows(), int64_t{1}});
  std::unordered_set<size_t> hashes;
  std::string block;
  for (int64_t first = 0; first < rows.rows(); first += block_rows) {
    const int64_t count = std::min(block_rows, rows.rows() - first);
    block.resize(count * row_bytes);
    rows.read(first, count, block.data());
    for (int64_t row = 0; row < count; ++row) {
      hashes.insert(std::hash<std::string_view>()(std::string_view(block).substr(row * row_bytes, row_bytes)));
      if (std::ssize(hashes) >= enough) return std::nullopt;
    }
  }
  return std::ssize(hashes);
}

}  // namespace

ClusterSizes::ClusterSizes(std::span<const int64_t> counts) : known(!counts.empty()) {
  if (!known) return;
  smallest = std::ranges::min(counts);
  largest = std::ranges::max(counts);
  empty = std::ranges::count(counts, 0);
  double rows = 0;
  double squares = 0;
  for (const int64_t count : counts) {
    rows += static_cast<double>(count);
    squares += static_cast<double>(count) * static_cast<double>(count);
  }
  imbalance = static_cast<double>(counts.size()) * squares / (rows * rows);
}

std::string facts_text(const std::string& heading, const Facts& facts) {
  size_t width = 0;
  for (const report::Fact& fact : facts) width = std::max(width, fact.name.size());
  std::string text = heading + "\n";
  for (const auto& [name, value] : facts)
    text += concat("  ", name, std::string(width + 2 - name.size(), ' '), value, "\n");
  return text;
}

std::string shape_text(int64_t rows, int64_t dims) { return concat(count_text(rows, "row"), " x ", count_text(dims)); }

std::string device_text(const io::RunRecord& record) {
  return record.device + (record.ranks > 1 ? concat(", ", record.ranks, " ranks") : "");
}

std::string time_text(const io::RunRecord& record) {
  const Timings& seconds = record.seconds;
  std::string text = concat(duration_text(record.total_seconds), ": checking ", duration_text(seconds.checking));
  if (record.command != "assign") {
    text += record.settings.is_minibatch() ? concat(", training ", duration_text(seconds.seeding + seconds.iterating))
                                           : concat(", seeding ", duration_text(seconds.seeding), ", iterating ",
                                                    duration_text(seconds.iterating));
    if (std::vector<double> each = seconds.iterations; !each.empty()) {
      const auto middle = each.begin() + std::ssize(each) / 2;
      std::ranges::nth_element(each, middle);
      text += concat(" (", duration_text(*middle), record.settings.is_minibatch() ? " an iteration)" : " each)");
    }
  }
  return concat(text, ", labelling ", duration_text(seconds.labelling), record.resumed ? ", since resuming" : "");
}

std::string headline(const io::RunRecord& record) {
  return concat(record.command == "assign" ? "Assigned " : "Clustered ",
                shape_text(record.rows - record.skipped_rows, record.dims),
                record.command == "assign" ? " to " : " into ", count_text(record.settings.clusters, "cluster"));
}

Facts outcome_facts(const io::RunRecord& record, const ClusterSizes& sizes) {
  Facts facts = {{"device", device_text(record)}};
  if (record.skipped_rows > 0) {
    facts.push_back({"skipped", count_text(record.skipped_rows, "row") + " with a missing value, labelled -1"});
  }
  if (record.nearest > 0) facts.push_back({"nearest", count_text(record.nearest, "centroid") + " listed for each row"});
  const io::Settings& settings = record.settings;
  if (settings.is_minibatch())
    facts.push_back({"training", concat("mini-batches, ", number_text(settings.epochs, 3), " epochs")});
  if (record.command != "assign" && !(settings.is_minibatch() && settings.max_iter == 0)) {
    facts.push_back(
        {"iterations", concat(count_text(record.summary.iterations),
                              record.summary.converged ? ", converged" : ", not converged (see --max-iter)")});
  }
  facts.push_back({"inertia", sizes.known ? number_text(record.summary.inertia, 10)
                                          : "about " + number_text(record.summary.inertia, 3)});
  if (sizes.known)
    facts.push_back(
        {"clusters", concat("smallest ", count_text(sizes.smallest), ", largest ", count_text(sizes.largest, "row"),
                            ", imbalance ", fixed_text(sizes.imbalance, 2), ", ", count_text(sizes.empty), " empty")});
  if (settings.is_limited()) facts.push_back({"size limit", count_text(size_limit_of(record), "row")});
  facts.push_back({"time", time_text(record)});
  return facts;
}

Facts setting_facts(const io::RunRecord& record) {
  const io::Settings& settings = record.settings;
  Facts facts;
  if (!record.shards.empty()) {
    const io::Shard& first = record.shards.front();
    const int64_t more = std::ssize(record.shards) - 1;
    facts.push_back({"Input", concat(first.path, first.dataset.empty() ? "" : ", dataset ", first.dataset,
                                     more > 0 ? " and " + count_text(more, "more file") : "")});
  }
  facts.push_back({"Metric", settings.metric + (settings.weighted ? ", weighted" : "")});
  if (settings.is_limited()) facts.push_back({"Size limit", count_text(size_limit_of(record), "row")});
  if (settings.by_prices) facts.push_back({"Labels", "by distance plus price"});
  if (record.command == "fit") {
    if (settings.is_minibatch())
      facts.push_back({"Method", concat("minibatch, --epochs ", number_text(settings.epochs, 3))});
    facts.push_back({"Start", concat(settings.init, ", seed ", settings.seed,
                                     settings.n_init > 1 ? concat(", best of ", settings.n_init, " runs") : "")});
    if (settings.sample > 0) facts.push_back({"Trained on", count_text(settings.sample, "row")});
  }
  facts.push_back({"Command", record.command_line});
  facts.push_back({"Version", record.program_version});
  std::erase_if(facts, [](const report::Fact& fact) { return fact.value.empty(); });
  return facts;
}

Facts plan_facts(const MemoryPlan& plan) {
  Facts facts = {{"resident", count_text(plan.resident_rows, "row") + " stay where they are computed on"},
                 {"cached", count_text(plan.cached_rows, "row") + " stay in host memory"},
                 {"streamed", count_text(plan.streamed_rows, "row") + " are read in every pass"},
                 {"block", count_text(plan.block_rows, "row")},
                 {"host memory", size_text(plan.host_bytes)}};
  if (plan.device != "cpu") facts.push_back({"device memory", size_text(plan.device_bytes)});
  return facts;
}

std::string explain_empty_clusters(const RowSource& rows, const io::RunRecord& record, const ClusterSizes& sizes) {
  const io::Settings& settings = record.settings;
  std::optional<int64_t> distinct = few_distinct_rows(rows, settings.clusters);
  // Without inertia, every row lies on its centroid.
  if (!distinct && record.summary.inertia == 0 && !settings.weighted && settings.metric == "l2") {
    distinct = settings.clusters - sizes.empty;
  }
  std::string empty = concat(count_text(sizes.empty), " of ", count_text(settings.clusters), " clusters ",
                             sizes.empty == 1 ? "is" : "are", " empty");
  if (!distinct) return empty;
  return concat(empty, ": the input has only ", count_text(*distinct, "distinct row"), ", fewer than -k");
}

}  // namespace flashkmeans::cli
