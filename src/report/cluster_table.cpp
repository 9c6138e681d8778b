#include "report/cluster_table.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "report/charts.hpp"
#include "report/geometry.hpp"
#include "report/text.hpp"
#include "report/traits.hpp"

namespace flashkmeans::report {
namespace {

constexpr size_t kLongestName = 60;
constexpr const char* kNothing = "<td>–</td>";

/// A number, with a bar for its share of the column's largest.
std::string bar_cell(std::string_view text, double value, double largest) {
  return fmt::format(R"(<td>{}<i class="bar" style="width:{:.0f}%"></i></td>)", text,
                     largest > 0 ? 100 * value / largest : 0);
}

std::vector<io::ExampleRow> examples_of(int64_t cluster, std::span<const io::ExampleRow> all) {
  constexpr size_t kMostExamples = 3;
  std::vector<io::ExampleRow> own;
  for (const io::ExampleRow& example : all) {
    if (example.cluster == cluster && own.size() < kMostExamples) own.push_back(example);
  }
  return own;
}

std::string examples_cell(std::span<const io::ExampleRow> examples) {
  if (examples.empty()) return kNothing;
  std::string cell = R"(<td class="examples">)";
  for (const io::ExampleRow& example : examples) {
    cell += fmt::format(R"(<bdi title="Row {}, at {}">{}</bdi> )", example.row, compact(std::sqrt(example.distance)),
                        example.id.empty() ? std::to_string(example.row) : shortened(example.id, kLongestName));
  }
  return cell + "</td>";
}

/// In a small cluster a row would be both, and counts as outlying unless it is the nearest.
std::string typical_and_outlying_cells(int64_t cluster, const io::Profile& profile) {
  std::vector<io::ExampleRow> typical = examples_of(cluster, profile.typical);
  std::vector<io::ExampleRow> outlying = examples_of(cluster, profile.outlying);
  if (!typical.empty()) std::erase_if(outlying, [&](const auto& far) { return far.row == typical.front().row; });
  std::erase_if(typical,
                [&](const auto& near) { return std::ranges::count(outlying, near.row, &io::ExampleRow::row) > 0; });
  return examples_cell(typical) + examples_cell(outlying);
}

std::string traits_cell(const Run& run, const ColumnScales& scales, std::span<const double> centroid) {
  const std::vector<Trait> traits = scales.traits_of(centroid);
  if (traits.empty()) return kNothing;
  std::string cell = R"(<td class="traits">)";
  for (const auto& [column, value, deviations] : traits) {
    cell += fmt::format(
        R"(<span class="{}" title="{:+.1f} standard deviations from the mean of {}"><bdi>{}</bdi> <small>{}</small></span> )",
        deviations > 0 ? "above" : "below", deviations, compact(scales.mean(column), 4),
        shortened(run.columns[column], kLongestName), compact(value));
  }
  return cell + "</td>";
}

}  // namespace

std::string cluster_table(const Run& run, const io::Profile& profile, bool coloured) {
  Cloud centroids(run);
  double largest = 0;
  double widest = 0;
  for (const io::ListedCluster& listed : profile.listed) {
    centroids.add_centroid(run, listed.cluster);
    largest = std::max(largest, static_cast<double>(run.counts[listed.cluster]));
    widest = std::fmax(widest, std::sqrt(profile.mean_distances[listed.cluster]));
  }
  const std::vector<Neighbour> neighbours = nearest_others(run, centroids);
  std::optional<ColumnScales> scales;
  if (!run.columns.empty()) scales.emplace(run);

  std::string table = fmt::format(
      R"(<div class="scroll"><table><thead><tr><th>Cluster</th><th>Rows</th><th>Spread</th><th>Nearest</th>{})"
      "<th>Typical rows</th><th>Outlying rows</th></tr></thead><tbody>\n",
      scales ? "<th>What sets it apart</th>" : "");
  std::string_view group;
  for (size_t i = 0; i < profile.listed.size(); ++i) {
    const auto& [cluster, reason] = profile.listed[i];
    if (std::exchange(group, reason) != reason) {
      table += fmt::format(R"(<tr><th class="group" colspan="{}">{}</th></tr>)", scales ? 7 : 6,
                           shortened(reason, kLongestName));
    }
    const auto size = static_cast<double>(run.counts[cluster]);
    const double spread = std::sqrt(profile.mean_distances[cluster]);
    table += fmt::format("<tr><th>{}{}</th>",
                         coloured ? fmt::format(R"(<i class="key {}"></i>)", colour_class(cluster)) : "", cluster);
    table += bar_cell(fmt::format("{} <small>{}</small>", grouped(run.counts[cluster]),
                                  percent(size / static_cast<double>(run.rows))),
                      size, largest);
    table += std::isfinite(spread) ? bar_cell(compact(spread), spread, widest) : kNothing;
    table += neighbours[i].cluster < 0 ? kNothing
                                       : fmt::format("<td>{} <small>at {}</small></td>", neighbours[i].cluster,
                                                     compact(neighbours[i].distance));
    if (scales) table += traits_cell(run, *scales, centroids.point(i));
    table += typical_and_outlying_cells(cluster, profile) + "</tr>\n";
  }
  return table + "</tbody></table></div>";
}

}  // namespace flashkmeans::report
