#include "report/charts.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "report/text.hpp"

namespace flashkmeans::report {
namespace {

constexpr double kWidth = 520;
constexpr double kHeight = 190;
constexpr double kTallHeight = 452;
constexpr double kLeft = 56;
constexpr double kRight = kWidth - 14;
constexpr double kTop = 10;
constexpr double kBottom = kHeight - 24;
constexpr int64_t kMostMarks = 240;
constexpr int64_t kMostSeparateMarks = 64;  // More than these would touch each other.
constexpr uint64_t kColours = 10;           // The classes c0 to c9 of the style sheet.

/// 1, 2 or 5 times a power of ten.
double round_step(double at_least) {
  const double power = std::pow(10.0, std::floor(std::log10(at_least)));
  for (const double factor : {1.0, 2.0, 5.0}) {
    if (factor * power >= at_least) return factor * power;
  }
  return 10 * power;
}

struct Axis {
  double low = 0;
  double step = 1;
  int steps = 1;

  static Axis covering(double low, double high, double smallest_step = 1e-300) {
    const double step = round_step(std::max({(high - low) / 5, std::fabs(high) * 1e-7, high == 0 ? 1 : smallest_step}));
    const double first = std::floor(low / step);
    return {first * step, step, std::max(1, static_cast<int>(std::ceil(high / step) - first))};
  }
  [[nodiscard]] double tick(int index) const { return low + index * step; }
  [[nodiscard]] double along(double value) const { return (value - low) / (step * steps); }
  [[nodiscard]] double x(double value) const { return std::lerp(kLeft, kRight, along(value)); }
  [[nodiscard]] double y(double value, double bottom = kBottom) const { return std::lerp(bottom, kTop, along(value)); }
  /// Enough to tell neighbouring ticks apart.
  [[nodiscard]] int digits() const {
    return std::max(3, 1 + static_cast<int>(std::ceil(std::log10(std::max(1.0, std::fabs(tick(steps)) / step)))));
  }
};

std::string svg(std::string_view name, double height, const std::string& body) {
  return fmt::format(R"(<svg viewBox="0 0 {} {}" role="img" aria-label="{}">{}</svg>)", kWidth, height, name, body);
}

std::string label(double x, double y, std::string_view anchor, std::string_view text) {
  return fmt::format(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}">{}</text>)", x, y, anchor, text);
}

std::string rule(std::string_view style, double y) {
  return fmt::format(R"(<path class="{}" d="M{} {:.1f}H{}"/>)", style, kLeft, y, kRight);
}

std::string grid(const Axis& axis, double bottom = kBottom) {
  std::string out;
  for (int i = 0; i <= axis.steps; ++i) {
    const double y = axis.y(axis.tick(i), bottom);
    out += rule("grid", y) + label(kLeft - 8, y + 4, "end", compact(axis.tick(i), axis.digits()));
  }
  return out;
}

std::string x_labels(const Axis& axis, double bottom = kBottom) {
  std::string out;
  for (int i = 0; i <= axis.steps; ++i) {
    out += label(axis.x(axis.tick(i)), bottom + 19, "middle", compact(axis.tick(i), axis.digits()));
  }
  return out;
}

std::string column(double x, double width, double top, std::string_view title) {
  return fmt::format(R"(<rect x="{:.2f}" y="{:.1f}" width="{:.2f}" height="{:.1f}"><title>{}</title></rect>)", x, top,
                     width, kBottom - top, title);
}

/// A stroke of no length with round caps, which takes a third of the bytes of a circle.
std::string speck(double x, double y) { return fmt::format("M{:.1f} {:.1f}h0", x, y); }

std::string specks(size_t count, const std::string& paths) {
  const double width = std::clamp(170 / std::sqrt(static_cast<double>(count + 1)), 2.6, 6.0);
  return fmt::format(R"(<g class="specks" stroke-width="{:.1f}">{}</g>)", width, paths);
}

/// The `mark`-th of `marks` positions that reach evenly from the first of `count` items to the last.
int64_t spread(int64_t mark, int64_t marks, int64_t count) { return marks > 1 ? mark * (count - 1) / (marks - 1) : 0; }

struct Mark {
  int64_t point = 0;
  double value = 0;
};

std::vector<Mark> marks_for(std::span<const IterationStats> history) {
  std::vector<Mark> marks;
  const int64_t count = std::min(std::ssize(history), kMostMarks);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t index = spread(i, count, std::ssize(history));
    const double value = history[static_cast<size_t>(index)].inertia;
    if (std::fabs(value) < 1e300) marks.push_back({index + 1, value});
  }
  return marks;
}

/// Maps the projection to the picture, at the same scale on both axes.
class Viewport {
 public:
  explicit Viewport(const Projection& projection) {
    std::array<double, 2> low = {0, 0};
    std::array<double, 2> high = {0, 0};
    for (const auto* points : {&projection.centroids, &projection.rows}) {
      for (const ProjectedPoint& point : *points) {
        low = {std::min(low[0], point.x), std::min(low[1], point.y)};
        high = {std::max(high[0], point.x), std::max(high[1], point.y)};
      }
    }
    constexpr double kMargins = 32;
    middle_ = {(low[0] + high[0]) / 2, (low[1] + high[1]) / 2};
    scale_ =
        1 / std::max({(high[0] - low[0]) / (kWidth - kMargins), (high[1] - low[1]) / (kTallHeight - kMargins), 1e-9});
  }
  [[nodiscard]] double x(const ProjectedPoint& point) const { return kWidth / 2 + (point.x - middle_[0]) * scale_; }
  [[nodiscard]] double y(const ProjectedPoint& point) const {
    return kTallHeight / 2 - (point.y - middle_[1]) * scale_;
  }

 private:
  std::array<double, 2> middle_ = {};
  double scale_ = 1;
};

}  // namespace

std::string colour_class(int64_t cluster) { return fmt::format("c{}", static_cast<uint64_t>(cluster) % kColours); }

std::string inertia_chart(std::span<const IterationStats> history, std::string_view unit, double last) {
  const std::vector<Mark> marks = marks_for(history);
  if (marks.empty()) return R"(<p class="none">Nothing to draw.</p>)";
  const auto [lowest, highest] = std::ranges::minmax(marks, {}, &Mark::value);
  const Axis axis = Axis::covering(lowest.value, highest.value);
  const double pitch = last / static_cast<double>(history.size());
  const Axis across = Axis::covering(0, last, pitch);
  const auto x = [&](int64_t point) { return across.x(static_cast<double>(point) * pitch); };

  std::string out = grid(axis) + x_labels(across);
  std::string line;
  std::string dots;
  for (const Mark& mark : marks) {
    line += fmt::format("{}{:.1f} {:.1f}", line.empty() ? 'M' : 'L', x(mark.point), axis.y(mark.value));
    dots += fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="2.6"><title>{} {:g}: {}</title></circle>)", x(mark.point),
                        axis.y(mark.value), unit, static_cast<double>(mark.point) * pitch, compact(mark.value, 9));
  }
  out += fmt::format(R"(<path class="area" d="{}V{}H{:.1f}Z"/><path class="line" d="{}"/><g class="{}">{}</g>)", line,
                     kBottom, x(marks.front().point), line,
                     std::ssize(history) <= kMostSeparateMarks ? "dots" : "dots dense", dots);
  return svg("Inertia", kHeight, out);
}

std::string distance_chart(const Distribution& distances) {
  constexpr int kBars = 50;
  const Axis across = Axis::covering(distances.quantile(0), distances.quantile(0.995));
  const auto edge = [&](int bar) { return std::lerp(across.low, across.tick(across.steps), 1.0 * bar / kBars); };
  std::array<double, kBars> rows = {};
  for (int bar = 0; bar < kBars; ++bar)
    rows[bar] = distances.rows_below(edge(bar + 1)) - distances.rows_below(edge(bar));
  const Axis up = Axis::covering(0, std::ranges::max(rows), 1);

  std::string out = grid(up) + x_labels(across) + R"(<g class="bars">)";
  for (int bar = 0; bar < kBars; ++bar) {
    out += column(across.x(edge(bar)), (kRight - kLeft) / kBars - 1, up.y(rows[bar]),
                  fmt::format("{} to {}: {} of the rows", compact(edge(bar)), compact(edge(bar + 1)),
                              percent(rows[bar] / distances.rows())));
  }
  out += "</g>";
  if (const double beyond = distances.rows() - distances.rows_below(edge(kBars)); beyond >= 0.5) {
    out += label(kRight, kTop - 5, "end",
                 fmt::format("{} more, up to about {} →", compact(std::round(beyond)), compact(distances.quantile(1))));
  }
  return svg("Distances to the centroid", kHeight, out);
}

std::string shape_chart(std::span<const ClusterShape> clusters) {
  constexpr double kFloor = kTallHeight - 40;
  const auto [tightest, widest] = std::ranges::minmax(clusters, {}, &ClusterShape::spread);
  const Axis up = Axis::covering(tightest.spread, widest.spread);
  const Axis across =
      Axis::covering(0, static_cast<double>(std::ranges::max(clusters, {}, &ClusterShape::rows).rows), 1);
  std::string path;
  for (const ClusterShape& cluster : clusters)
    path += speck(across.x(static_cast<double>(cluster.rows)), up.y(cluster.spread, kFloor));
  return svg("Spread against size", kTallHeight,
             grid(up, kFloor) + x_labels(across, kFloor) +
                 label((kLeft + kRight) / 2, kTallHeight - 3, "middle", "rows") +
                 specks(clusters.size(), fmt::format(R"(<path class="accent" d="{}"/>)", path)));
}

std::string size_chart(std::span<const int64_t> descending_sizes, double mean) {
  const int64_t clusters = std::ssize(descending_sizes);
  const Axis axis = Axis::covering(0, static_cast<double>(descending_sizes.front()), 1);
  const int64_t bars = std::min(clusters, kMostMarks);
  const double pitch = (kRight - kLeft) / static_cast<double>(bars);
  const double gap = bars <= kMostSeparateMarks ? pitch * 0.2 : 0;
  std::string out = grid(axis) + R"(<g class="bars">)";
  for (int64_t bar = 0; bar < bars; ++bar) {
    const int64_t rank = spread(bar, bars, clusters);
    const int64_t size = descending_sizes[static_cast<size_t>(rank)];
    const double top = axis.y(static_cast<double>(std::max<int64_t>(0, size)));
    out += column(kLeft + static_cast<double>(bar) * pitch + gap / 2, pitch - gap + 0.02, top,
                  fmt::format("Rank {}: {}", grouped(rank + 1), counted(size, "row")));
  }
  out += "</g>" + rule("mean", axis.y(mean)) + label(kRight, axis.y(mean) - 5, "end", "mean " + compact(mean));
  out += label(kLeft, kHeight - 5, "start", "largest") + label(kRight, kHeight - 5, "end", "smallest");
  return svg("Cluster sizes", kHeight, out);
}

std::string scatter_chart(const Projection& projection, std::span<const int64_t> counts) {
  const Viewport view(projection);
  std::array<std::string, kColours> strokes;
  for (const ProjectedPoint& row : projection.rows) {
    strokes[static_cast<uint64_t>(row.cluster) % kColours] += speck(view.x(row), view.y(row));
  }
  std::string paths;
  for (int64_t colour = 0; colour < std::ssize(strokes); ++colour) {
    paths += fmt::format(R"(<path class="{}" d="{}"/>)", colour_class(colour), strokes[static_cast<size_t>(colour)]);
  }
  std::string out = specks(projection.rows.size(), paths) + R"(<g class="centroids">)";
  for (const ProjectedPoint& centroid : projection.centroids) {
    out += fmt::format(R"(<circle class="{}" cx="{:.1f}" cy="{:.1f}" r="9"><title>Cluster {}: {}</title></circle>)",
                       colour_class(centroid.cluster), view.x(centroid), view.y(centroid), centroid.cluster,
                       counted(counts[static_cast<size_t>(centroid.cluster)], "row"));
    out += label(view.x(centroid), view.y(centroid) + 4, "middle", std::to_string(centroid.cluster));
  }
  return svg("Projection of centroids and rows", kTallHeight, out + "</g>");
}

}  // namespace flashkmeans::report
