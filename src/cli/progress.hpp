#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "cli/console.hpp"
#include "flashkmeans/kmeans.hpp"

namespace flashkmeans::cli {

/// A bar on a terminal, and otherwise a plain line now and then.
class ProgressDisplay {
 public:
  /// Rates are this rank's times `ranks`.
  ProgressDisplay(const Console& console, int64_t row_bytes, int ranks = 1);
  ProgressDisplay(const ProgressDisplay&) = delete;
  ProgressDisplay& operator=(const ProgressDisplay&) = delete;
  ~ProgressDisplay() { console_.clear_status(); }

  /// One line, as soon as Lloyd's iterations turn out slow.
  void suggest_minibatch_if_long() { suggests_ = true; }

  /// Goes before the name of each phase.
  void set_heading(std::string heading) { heading_ = std::move(heading); }

  void show(const Progress& progress, const Options& options);
  /// For work that is one pass over the rows.
  void show(const std::string& activity, int64_t rows_done, int64_t rows_total);

 private:
  struct Step {
    std::string activity;  ///< The rate is measured afresh when this changes.
    std::string label = {};
    int64_t passes_done = 0;
    int64_t passes_at_most = 1;
    int64_t rows_done = 0;
    int64_t rows_total = 0;
    std::optional<double> changed = {};
    std::optional<double> loss = {};
    bool of_all_ranks = false;  ///< Whether the rows are, rather than this rank's.
  };
  struct Mark {
    double time = 0;
    double rows = 0;
  };

  void show(const Step& step);
  double measure_rate(Mark now, bool afresh);
  void suggest_minibatch(const Step& step, double rate);
  [[nodiscard]] std::string line(const Step& step, double rate) const;

  const Console& console_;
  int64_t row_bytes_;
  int ranks_;
  std::string heading_;
  std::string activity_;
  Mark older_;
  Mark newer_;
  double shown_at_ = 0;
  int64_t passes_shown_ = 0;
  int pass_under_way_ = 0;
  bool suggests_ = false;
};

}  // namespace flashkmeans::cli
