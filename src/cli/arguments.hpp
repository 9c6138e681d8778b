// What the command line asks for.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "cli/method.hpp"
#include "flashkmeans/kmeans.hpp"
#include "flashkmeans/quantizers.hpp"
#include "io/options.hpp"
#include "io/result/blobs.hpp"

namespace flashkmeans::cli {

constexpr int64_t kMaxClusters = 1 << 24;
constexpr int kMaxNearest = 256;

enum class Command { none, fit, assign, quantize, info, generate, report, export_result, completion };

/// A file of centroids or weights. Without a path it was not given.
struct SideInput {
  std::string path;
  std::string dataset;
};

struct Exports {
  std::string centroids;
  std::string labels;
  std::string distances;
  std::string nearest;
  std::string nearest_distances;
  std::string table;
  /// Of a quantizer, whose codebooks are its `centroids`.
  std::string codes;
  std::string coarse_labels;
  std::string rotation;
  std::string decoded;
  int64_t levels = 0;  ///< That are decoded. 0: all.

  /// Those that were asked for.
  [[nodiscard]] std::vector<std::string> paths() const {
    std::vector<std::string> all = {centroids, labels, distances,     nearest,  nearest_distances,
                                    table,     codes,  coarse_labels, rotation, decoded};
    std::erase(all, "");
    return all;
  }
  [[nodiscard]] bool need_distances() const { return !distances.empty() || !table.empty(); }
  [[nodiscard]] bool need_nearest() const { return !nearest.empty() || !nearest_distances.empty(); }
};

struct QuantizerFlags {
  QuantizerKind kind = QuantizerKind::product;
  int64_t codebooks = 0;
  std::vector<int64_t> sizes = {256};  ///< One for all codebooks, or one for each.
  int beam = 0;                        ///< 0 if it was not given.
  int refine = 0;
  bool rotate = false;
  std::string trained;
};

struct Arguments {
  Command command = Command::none;
  std::string answer;  ///< For `Command::none`: the help or the version.
  std::string command_line;

  std::vector<std::string> inputs;
  io::InputOptions reading;
  SideInput start;  ///< The centroids of --init, --centroids or --coarse.
  SideInput weights;

  Options options;
  Method method;
  std::optional<Metric> metric;  ///< Takes the place of `options.metric`; `assign` has another default.
  double sample_percent = 0;     ///< Takes the place of `options.sample`.
  std::optional<double> checkpoint_seconds;
  SizeLimit limit;
  bool by_prices = false;  ///< Those of `start`.
  bool grow = false;
  bool resume = false;
  Resources resources;
  Switch search = Switch::automatic;

  std::string output;  ///< `assign` needs none if it exports.
  bool force = false;
  bool distances = false;
  bool lists = false;
  int nearest = 0;  ///< Centroids listed for each row.
  int64_t preview_rows = 4000;
  Exports exports;
  bool json = false;
  bool quiet = false;
  bool check = false;

  io::Blobs blobs;
  QuantizerFlags quantizer;
};

/// Throws `ErrorCode::invalid_argument` for wrong usage.
Arguments parse_arguments(int argc, const char* const* argv);

}  // namespace flashkmeans::cli
