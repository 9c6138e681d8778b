#include "report/report.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <functional>

#include "io/result/staged_file.hpp"
#include "report/charts.hpp"
#include "report/cluster_table.hpp"
#include "report/geometry.hpp"
#include "report/projection.hpp"
#include "report/style.hpp"
#include "report/text.hpp"

namespace flashkmeans::report {
namespace {

constexpr size_t kMostFacts = 100;
constexpr size_t kLongestText = 2000;  // A run may name a million shards.

std::string shown(std::string_view text) { return shortened(text, kLongestText); }

struct Sizes {
  std::vector<int64_t> descending;
  double mean = 0;
  double imbalance = 1;  // As FAISS defines it: the cost of scanning a row's cluster, against even clusters.
  int64_t empty = 0;

  explicit Sizes(std::span<const int64_t> counts) : descending(counts.begin(), counts.end()) {
    std::ranges::sort(descending, std::greater());
    double sum = 0;
    double squares = 0;
    for (const int64_t count : counts) {
      sum += static_cast<double>(count);
      squares += static_cast<double>(count) * static_cast<double>(count);
      empty += count == 0 ? 1 : 0;
    }
    mean = sum / static_cast<double>(counts.size());
    if (sum > 0) imbalance = squares / (sum * mean);
  }
};

std::string section(std::string_view id, std::string_view title, std::string_view caption, std::string_view body) {
  return fmt::format("<section id=\"{}\"><h2>{}</h2><p>{}</p>{}</section>\n", id, title, caption, body);
}

std::string heading(const Run& run) {
  const std::string iterations = counted(run.summary.iterations, "iteration");
  std::string verdict;
  if (run.summary.iterations > 0) {
    verdict = run.summary.converged ? R"(<span class="verdict good">Converged in )" + iterations + "</span>"
                                    : R"(<span class="verdict warn">Not converged after )" + iterations + "</span>";
  }
  return fmt::format("<header><small>flashkmeans</small><h1>{}</h1><p>{} of {} in {} {}</p></header>\n",
                     shown(run.title), counted(run.rows, "row"), counted(run.dims, "dimension"),
                     counted(run.clusters, "cluster"), verdict);
}

std::string tile(std::string_view name, std::string_view value, std::string_view note, bool warn = false) {
  return fmt::format(R"(<div class="tile"><dt>{}</dt><dd{}>{}<small>{}</small></dd></div>)", name,
                     warn ? R"( class="warn")" : "", value, note);
}

std::string some_of(int64_t some, int64_t all, std::string_view noun) {
  return some == all ? counted(all, noun) : grouped(some) + " of " + counted(all, noun);
}

/// Nothing for a figure of all rows.
std::string sample_note(const Run& run, double rows) {
  const auto sampled = static_cast<int64_t>(rows);
  return sampled > 0 && sampled < run.rows ? fmt::format(" From a sample of {}.", counted(sampled, "row")) : "";
}

std::string tiles(const Run& run, const Sizes& sizes, const Distribution& distances) {
  const auto rows = static_cast<double>(std::max<int64_t>(1, run.rows));
  std::string out = R"(<dl class="tiles">)" + tile("Inertia", compact(run.summary.inertia, 5),
                                                   compact(run.summary.inertia / rows, 4) + " a row.");
  if (distances.rows() > 0) {
    out += tile(
        "Median distance", compact(distances.quantile(0.5)),
        fmt::format("99% are within {}.{}", compact(distances.quantile(0.99)), sample_note(run, distances.rows())));
  }
  if (const auto silhouette = silhouette_of_sample(run)) {
    out += tile("Silhouette", fmt::format("{:.2f}", silhouette->mean),
                "1 is far apart." + sample_note(run, static_cast<double>(silhouette->rows)));
  }
  return out +
         tile("Largest cluster", grouped(sizes.descending.front()),
              "The smallest has " + grouped(sizes.descending.back()) + ".") +
         tile("Imbalance", fmt::format("{:.2f}", sizes.imbalance), "1.00 is perfectly even.") +
         tile("Empty clusters", grouped(sizes.empty), "Out of " + grouped(std::ssize(run.counts)) + ".",
              sizes.empty > 0) +
         "</dl>\n";
}

std::string projection_section(const Run& run) {
  const Projection projection = project(run);
  std::string caption = "The centroids";
  if (!projection.rows.empty()) caption += " and " + some_of(std::ssize(projection.rows), run.rows, "row");
  caption += fmt::format(", on two principal components that hold {} and {} of their variance.",
                         percent(projection.explained[0]),
                         percent(projection.explained[1] < 1e-9 ? 0 : projection.explained[1]));
  if (run.metric != Metric::l2 && !projection.rows.empty()) caption += " Rows are scaled to unit length.";
  return section("projection", "Projection", caption, scatter_chart(projection, run.counts));
}

std::string shape_section(const Run& run, const io::Profile& profile, std::string_view sampled) {
  constexpr size_t kMostClusters = 4000;
  std::vector<ClusterShape> all;
  for (size_t cluster = 0; cluster < run.counts.size(); ++cluster) {
    const double spread = std::sqrt(profile.mean_distances[cluster]);
    if (std::isfinite(spread)) all.push_back({run.counts[cluster], spread});
  }
  if (all.empty()) return {};
  std::vector<ClusterShape> shapes(std::min(all.size(), kMostClusters));
  for (size_t i = 0; i < shapes.size(); ++i) shapes[i] = all[i * all.size() / shapes.size()];
  return section("shapes", "Spread against size",
                 fmt::format("A dot for each of {}. Tight ones hold near duplicates, and small wide ones outliers.{}",
                             some_of(std::ssize(shapes), std::ssize(run.counts), "cluster"), sampled),
                 shape_chart(shapes));
}

std::string distance_section(const Run& run, const Distribution& distances, std::string_view sampled) {
  if (distances.rows() == 0) return {};
  return section("distances", "Distances",
                 fmt::format("Rows by their distance from their centroid{}.{}",
                             run.metric == Metric::cosine ? ", √(2 − 2 cos)" : ", not squared", sampled),
                 distance_chart(distances));
}

std::string cluster_section(const Run& run, const io::Profile& profile, bool coloured, std::string_view sampled) {
  const bool has_ids = std::ranges::any_of(profile.typical, [](const io::ExampleRow& row) { return !row.id.empty(); });
  std::string caption = profile.listed.size() == run.counts.size()
                            ? "Largest first."
                            : fmt::format("The most remarkable {}.",
                                          some_of(std::ssize(profile.listed), std::ssize(run.counts), "cluster"));
  caption +=
      " Spread is the root mean square distance from the centroid. Typical rows lie nearest to it and outlying rows "
      "farthest";
  caption += has_ids ? "." : "; rows count from 0.";
  caption += sampled;
  if (!run.columns.empty())
    caption += " ▲ and ▼ mark the columns in which the centroid is farthest from their mean, for how much they vary.";
  return section("clusters", "Clusters", caption, cluster_table(run, profile, coloured));
}

std::string history_sections(const Run& run) {
  const std::span history(run.summary.history);
  const size_t iterations = std::min<size_t>(run.summary.iterations, history.size());
  const auto curve = history.first(run.epochs > 0 && run.epochs < 1e300 ? history.size() - iterations : 0);
  const bool sampled = run.trained_rows > 0 && run.trained_rows < run.rows;
  const std::string of_sample =
      sampled ? fmt::format(" of the training sample of {},", counted(run.trained_rows, "row")) : "";
  const std::string_view contrast = sampled ? " The figure at the top is of all rows." : "";
  std::string sections;
  if (!curve.empty()) {
    sections += section(
        "training", "Training",
        fmt::format("Running loss{} by epoch: the inertia, as estimated from one mini-batch.{}", of_sample, contrast),
        inertia_chart(curve, "Epoch", run.epochs));
  }
  if (const auto rest = history.subspan(curve.size()); !rest.empty()) {
    sections +=
        section("convergence", "Convergence", fmt::format("Inertia{} after each iteration.{}", of_sample, contrast),
                inertia_chart(rest, "Iteration", static_cast<double>(rest.size())));
  }
  return sections;
}

std::string settings_section(std::span<const Fact> facts) {
  if (facts.empty()) return {};
  std::string list;
  for (const Fact& fact : facts.first(std::min(facts.size(), kMostFacts))) {
    list += fmt::format("<dt>{}</dt><dd>{}</dd>", shown(fact.name), shown(fact.value));
  }
  const std::string caption = facts.size() > kMostFacts ? some_of(kMostFacts, std::ssize(facts), "line") + "." : "";
  return section("settings", "The run", caption, "<dl>" + list + "</dl>");
}

/// The parts of the page that need labels.
struct Findings {
  std::string tiles;
  std::string sections;
};

Findings findings_of(const Run& run) {
  if (run.counts.empty()) {
    return {
        R"(<dl class="tiles">)" + tile("Inertia", compact(run.summary.inertia), "An estimate.") + "</dl>\n",
        section(
            "clusters", "Clusters",
            "This result has no labels. <code>flashkmeans assign</code> makes one whose report describes the clusters.",
            "")};
  }
  const Sizes sizes(run.counts);
  const io::Profile profile = run.profile.mean_distances.empty() ? profile_of_sample(run) : run.profile;
  const Distribution distances(profile.histogram);
  const std::string sampled = sample_note(run, distances.rows());
  const bool projected = std::ssize(run.counts) <= kMostProjectedClusters;

  std::string sections = projected ? projection_section(run) : shape_section(run, profile, sampled);
  sections += distance_section(run, distances, sampled);
  sections += section("sizes", "Cluster sizes", "Rows in each cluster, in order of size.",
                      size_chart(sizes.descending, sizes.mean));
  sections += cluster_section(run, profile, projected, sampled);
  return {tiles(run, sizes, distances), sections};
}

}  // namespace

std::string render(const Run& run) {
  const Findings findings = findings_of(run);
  const std::string sections = findings.sections + history_sections(run) + settings_section(run.facts);

  // The policy forbids scripts and requests, should a name ever get past `escaped`.
  return fmt::format(R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{} · flashkmeans</title><style>{}</style></head>
<body>{}{}<main>
{}</main></body></html>
)",
                     shown(run.title), kStyleSheet, heading(run), findings.tiles, sections);
}

void write(const std::string& path, const Run& run) {
  io::StagedFile file(path);
  file.append(render(run));
  file.commit();
}

}  // namespace flashkmeans::report
