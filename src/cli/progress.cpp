#include "cli/progress.hpp"

#include "api/devices.hpp"
#include "cli/values.hpp"

namespace flashkmeans::cli {
namespace {

constexpr double kRateWindow = 5;
constexpr double kBarInterval = 0.1;
constexpr double kLineInterval = 1;
constexpr double kLongestLineInterval = 30;
constexpr int kShortestBar = 5;
constexpr int kLongestBar = 30;

constexpr Names<Phase, 5> kPhases = {{{"checking", Phase::checking},
                                      {"seeding", Phase::seeding},
                                      {"iterating", Phase::iterating},
                                      {"labelling", Phase::labelling},
                                      {"training", Phase::training}}};

std::string rate_text(double rate) {
  for (const auto& [scale, suffix] : {std::pair(1e9, "G"), std::pair(1e6, "M"), std::pair(1e3, "k")}) {
    if (rate >= scale * 0.9995) return number_text(rate / scale, 3) + suffix;
  }
  return fixed_text(rate, 0);
}

/// Through a console of its own, since even a rank that is otherwise silent must tell of its GPU.
void warn_of_notes(const Console& console) {
  for (const std::string& note : api::take_notes()) {
    console.clear_status();
    Console().warn(note);
  }
}

}  // namespace

ProgressDisplay::ProgressDisplay(const Console& console, int64_t row_bytes, int ranks)
    : console_(console), row_bytes_(row_bytes), ranks_(ranks) {}

void ProgressDisplay::show(const Progress& progress, const Options& options) {
  warn_of_notes(console_);
  if (console_.voice() != Console::Voice::normal) return;
  const bool in_a_run = progress.phase != Phase::checking && progress.phase != Phase::labelling;
  const std::string run =
      heading_ + (in_a_run && options.n_init > 1 ? concat("run ", progress.run + 1, "/", options.n_init, ", ") : "");
  Step step = {.activity = run + name_in(kPhases, progress.phase),
               .rows_done = progress.rows_done,
               .rows_total = progress.rows_total};
  step.label = step.activity;
  if (progress.phase == Phase::training) {
    step.of_all_ranks = true;
    if (progress.last.inertia > 0) step.loss = progress.last.inertia;
  }
  if (progress.phase == Phase::iterating) {
    // The report that ends an iteration counts that iteration, and its rows too.
    if (progress.rows_done < progress.rows_total) pass_under_way_ = progress.iteration;
    step.passes_done = progress.iteration == pass_under_way_ ? progress.iteration : std::max(progress.iteration - 1, 0);
    step.label = concat(run, "iteration ", std::min<int64_t>(step.passes_done + 1, options.max_iter));
    step.passes_at_most = options.max_iter;
    if (progress.iteration > 0) step.changed = progress.last.changed;
  }
  show(step);
}

void ProgressDisplay::show(const std::string& activity, int64_t rows_done, int64_t rows_total) {
  warn_of_notes(console_);
  show({.activity = activity, .label = activity, .rows_done = rows_done, .rows_total = rows_total});
}

double ProgressDisplay::measure_rate(Mark now, bool afresh) {
  if (afresh || now.rows < newer_.rows) older_ = newer_ = now;
  if (now.time - newer_.time > kRateWindow && now.rows > newer_.rows) older_ = std::exchange(newer_, now);
  return now.time > older_.time ? (now.rows - older_.rows) / (now.time - older_.time) : 0;
}

void ProgressDisplay::suggest_minibatch(const Step& step, double rate) {
  constexpr int64_t kUsualIterations = 25;
  constexpr double kLongRun = 60;
  if (!suggests_ || step.passes_at_most <= 1 || rate <= 0 || console_.elapsed() - older_.time < kLineInterval) return;
  const double seconds = static_cast<double>(step.rows_total) / rate;
  if (seconds * static_cast<double>(std::min(step.passes_at_most, kUsualIterations)) < kLongRun) return;
  suggests_ = false;
  console_.note(concat("an iteration takes about ", duration_text(seconds),
                       "; --method minibatch usually finds as good centroids far sooner"));
}

void ProgressDisplay::show(const Step& step) {
  const double now = console_.elapsed();
  const bool afresh = step.activity != activity_;
  activity_ = step.activity;
  const double rows = static_cast<double>(step.passes_done) * static_cast<double>(step.rows_total) +
                      static_cast<double>(step.rows_done);
  const double rate = measure_rate({now, rows}, afresh);
  suggest_minibatch(step, rate);

  // Lines thin out as a run goes on, and mostly wait for the end of an iteration.
  const double line_interval = std::clamp(now / 20, kLineInterval, kLongestLineInterval) *
                               (step.passes_done == passes_shown_ && !step.loss ? 5 : 1);
  if (!afresh && now - shown_at_ < (console_.interactive() ? kBarInterval : line_interval)) return;
  shown_at_ = now;
  passes_shown_ = step.passes_done;
  if (console_.interactive()) {
    console_.status(line(step, rate));
  } else {
    console_.note(concat("[", duration_text(now), "] ", line(step, rate)));
  }
}

std::string ProgressDisplay::line(const Step& step, double rate) const {
  const auto total = static_cast<double>(step.rows_total);
  const double share = total > 0 ? std::clamp(static_cast<double>(step.rows_done) / total, 0.0, 1.0) : 0;
  std::vector<std::string> facts;
  if (share > 0 && share < 1) facts.push_back(fixed_text(share * 100, 0) + "%");
  if (rate > 0) {
    const double whole_rate = step.of_all_ranks ? rate : rate * ranks_;
    facts.push_back(rate_text(whole_rate) + " rows/s");
    facts.push_back(number_text(whole_rate * static_cast<double>(row_bytes_) / 1e9, 3) + " GB/s");
  }
  if (step.changed) facts.push_back(number_text(*step.changed * 100, 3) + "% changed");
  if (step.loss) facts.push_back("loss " + number_text(*step.loss, 5));
  const double passes_left = static_cast<double>(step.passes_at_most - step.passes_done) - share;
  if (rate > 0 && passes_left > 0) {
    facts.push_back(concat(step.passes_at_most > 1 ? "<" : "", duration_text(passes_left * total / rate), " left"));
  }

  const std::string tail = joined(facts, ", ");
  if (!console_.interactive()) return facts.empty() ? step.label : concat(step.label, ": ", tail);
  // Its width leaves room for the longest tail, so that it holds still.
  constexpr int kTailRoom = 78;
  const int width = std::clamp(Console::columns() - kTailRoom, kShortestBar, kLongestBar);
  const auto filled = static_cast<size_t>(share * width);
  return concat(step.label, " [", std::string(filled, '#'), std::string(width - filled, '.'), "] ", tail);
}

}  // namespace flashkmeans::cli
