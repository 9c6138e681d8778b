#include "engine/stages/survey.hpp"

#include <algorithm>
#include <array>
#include <charconv>

#include "base/element.hpp"

namespace flashkmeans::engine {
namespace {

struct SurveyArrays {
  SurveyArrays(Carver& carver, const Task& task)
      : blank_row(carver.device(task.rows.rows() == 0 ? task.rows.row_bytes() : 0)),
        weight_sums(carver.device<int64_t>(task.weighted ? task.problems * (WideSum::kLimbs + 2) : 0)),
        records(carver.pinned(survey_record_bytes(task.problems))) {
    carver.allow({0, carver.carved().device + 2 * bytes_for<double>(task.dims())});
  }

  std::byte* blank_row;  ///< Stands in for the rows of a member that has none.
  int64_t* weight_sums;
  std::byte* records;
};

/// Values are multiples of 2^lowest, and those that are not zero lie from 2^smallest to 2^highest.
struct Bits {
  int lowest = 0;
  int smallest = 0;
  int highest = 0;
};

struct Precision {
  int mantissa;
  int lowest;
  int highest;
};

Precision precision_of(DType type) {
  switch (type) {
    case DType::u8:
    case DType::i8: return {7, 0, 8};
    case DType::f16: return {10, -24, 16};
    case DType::bf16: return {7, -133, 128};
    case DType::f32: return {23, -149, 128};
    case DType::f64: break;
  }
  return {52, -1074, 333};
}

Bits bits_of(const MagnitudeRange& range, DType type) {
  if (range.largest == 0) return {};
  const auto exponent = [](uint32_t key) { return static_cast<int>(key >> 20) - 1023; };
  const Precision precision = precision_of(type);
  const int smallest = exponent(0U - range.smallest_negated);
  return {std::max(smallest - precision.mantissa, precision.lowest), smallest == -1023 ? -1074 : smallest,
          exponent(range.largest) + 1};
}

DType summed_type(const Task& task) { return task.cosine() ? DType::f64 : task.rows.type(); }

SumLayout layout_for(const Task& task, Bits values, const Bits* weights, int32_t clusters) {
  SumLayout layout{{}, {}, task.dims(), clusters};
  if (weights != nullptr) {
    layout.weights = fixed_point_for(weights->lowest, weights->highest, task.longest);
    values.lowest = std::max(values.lowest + weights->lowest, values.smallest + weights->smallest - 52);
    values.highest += weights->highest;
  }
  layout.values = fixed_point_for(values.lowest, values.highest, task.longest);
  return layout;
}

bool found_fault(const SurveyCounters& found) { return (found.bad_row | found.bad_weight | found.bad_centroid) != 0; }

void merge(SurveyCounters& all, const SurveyCounters& part) {
  const auto widen = [](MagnitudeRange& range, const MagnitudeRange& other) {
    range = {std::max(range.largest, other.largest), std::max(range.smallest_negated, other.smallest_negated)};
  };
  widen(all.values, part.values);
  widen(all.weights, part.weights);
  all.bad_row = std::max(all.bad_row, part.bad_row);
  all.bad_weight = std::max(all.bad_weight, part.bad_weight);
  all.bad_centroid = std::max(all.bad_centroid, part.bad_centroid);
  all.old_fingerprint += part.old_fingerprint;
  all.fingerprint += part.fingerprint;
}

[[noreturn]] void reject(const std::string& message) { throw Error(ErrorCode::invalid_data, message); }

[[noreturn]] void report_fault(const Executor& exec, const Task& task, const SurveyCounters& found) {
  if (found.bad_centroid != 0) {
    for (auto row = static_cast<int64_t>(~found.bad_centroid); row < task.start.rows(); row += task.given) {
      const std::string fault = describe_fault(task.start.fetch(exec, row));
      if (!fault.empty()) reject("in the centroids, " + task.start.describe(row) + ", " + fault);
    }
    reject("the centroids changed while they were being read");
  }
  const int64_t row = static_cast<int64_t>(~std::max(found.bad_row, found.bad_weight)) - task.first_row;
  if (row < 0 || row >= task.rows.rows()) task.comm().meet();  // The member that has the row speaks.
  if (found.bad_row >= found.bad_weight) {
    const std::string fault = describe_fault(task.rows.fetch(exec, row));
    reject(task.rows.describe(row) + (fault.empty() ? " changed while it was being read" : ", " + fault));
  }
  const double weight = task.weights.fetch(exec, row)[0];
  reject("the weight of " + task.rows.describe(row) +
         (is_valid_weight(weight) ? " changed while it was being read" : " is " + describe_fault(weight)));
}

void check_each_problem_has_weight(const Executor& exec, const Task& task, RowBlock rows, const FixedPoint& format,
                                   int64_t* sums) {
  const SumLayout layout{format, {}, 1, 1};
  rows = {rows.weights, DType::f64, 1, 1, 0, rows.rows, rows.problems, rows.longest, rows.starts};
  exec.zero(sums, task.problems * layout.problem_words());
  exec.ops.sum_columns(rows, layout, sums);
  const auto totals = exec.download(sums, task.problems * layout.problem_words());
  for (int32_t problem = 0; problem < task.problems; ++problem) {
    if (round_exact(format, totals.data() + problem * layout.problem_words(), 1) == 0)
      reject("the weights are all zero from " + task.rows.describe(task.begin(problem)) +
             " to the end of that problem");
  }
}

void begin_model(const Executor& exec, const Task& task, const Model& model, const RowBlock& rows) {
  exec.ops.begin(model, rows);
  if (task.comm().alone()) return;
  if (task.first_row != 0 || task.rows.rows() == 0) exec.zero(model.origins, task.dims());
  task.comm().all_reduce(exec, reinterpret_cast<int64_t*>(model.origins), task.dims());
}

struct StoppedEarly {};

void survey_rows(const Executor& exec, const Task& task, RowStore& store, const DeviceModel& model,
                 const BlockVisitor& also, const Sweep& how, std::byte* blank_row) {
  const ModelArrays& records = model.arrays();
  if (store.blocks().empty()) {
    exec.zero(blank_row, task.rows.row_bytes());
    begin_model(exec, task, model.whole(), dense_block(blank_row, task.rows.type(), task.dims(), 1));
  }
  Stopwatch since_look;
  const auto visit = [&](const StoredBlock& block) {
    if (block.first == 0) begin_model(exec, task, model.whole(), block.rows);
    if (model.is_one_pass()) {
      if (block.first == 0) exec.ops.prepare_centroids(model.whole(), Visit::first);
      exec.ops.prepare_and_assign(model.whole(), block, records.counters);
    } else {
      exec.ops.prepare_rows(model.whole(), block, records.counters, how.last ? nullptr : records.scatter);
    }
    // Blocks come in row order, so the first fault found is the first there is.
    if (!exec.device.queues_work() || since_look.seconds() > 1) {
      if (found_fault(exec.download(records.counters, 1)[0])) throw StoppedEarly{};
      since_look.lap();
    }
    also(block);
  };
  try {
    store.sweep(visit, how);
  } catch (const StoppedEarly&) {
    store.abandon();
  }
}

/// Makes the pass, and returns what all members have found unless that is a fault.
SurveyCounters checked_counters(const Executor& exec, const Task& task, RowStore& store, const DeviceModel& model,
                                const BlockVisitor& also, const Sweep& how, const SurveyArrays& arrays,
                                const std::array<Transfer, 2>& results) {
  survey_rows(exec, task, store, model, also, how, arrays.blank_row);
  exec.device.transfer({{arrays.records, model.arrays().counters, survey_record_bytes(how.last ? 0 : task.problems)},
                        results[0],
                        results[1]});
  exec.device.synchronize(Lane::compute);
  SurveyCounters found{};
  for (const SurveyCounters& part :
       task.comm().gather<SurveyCounters>({*reinterpret_cast<SurveyCounters*>(arrays.records)}))
    merge(found, part);
  if (found_fault(found)) report_fault(exec, task, found);
  if (task.weighted && task.longest > 0 && found.weights.largest == 0)
    reject(task.options->sample == task.longest ? "the weights of the sampled rows are all zero"
                                                : "the weights are all zero");
  if (task.weighted && task.problems > 1) {
    const Bits weights = bits_of(found.weights, task.weight_type);
    check_each_problem_has_weight(exec, task, store.blocks()[0].rows,
                                  fixed_point_for(weights.lowest, weights.highest, task.longest), arrays.weight_sums);
  }
  return found;
}

}  // namespace

std::string describe_fault(double value) {
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return "infinite";
  std::array<char, 32> text{};
  const std::string number(text.data(), std::to_chars(text.data(), text.data() + text.size(), value).ptr);
  return is_valid_value(value) ? "negative (" + number + ")" : "too large (" + number + "; the limit is 1e100)";
}

std::string describe_fault(const std::vector<double>& row) {
  const auto bad = std::find_if_not(row.begin(), row.end(), is_valid_value);
  return bad == row.end() ? "" : "column " + std::to_string(bad - row.begin()) + " is " + describe_fault(*bad);
}

Survey survey(const Executor& exec, const Task& task, RowStore& store, const DeviceModel& model,
              const BlockVisitor& also) {
  const auto arrays = take_workspace<SurveyArrays>(exec.memory, task);
  const SurveyCounters found = checked_counters(exec, task, store, model, also, {}, arrays, {});
  const Bits values = bits_of(found.values, summed_type(task));
  const Bits weights = bits_of(found.weights, task.weight_type);
  Survey result{found.fingerprint,
                found.old_fingerprint,
                layout_for(task, values, task.weighted ? &weights : nullptr, task.clusters),
                layout_for(task, values, nullptr, 1),
                values.lowest,
                {},
                {}};
  auto* scatter = reinterpret_cast<Scatter*>(arrays.records + bytes_for<SurveyCounters>(1));
  task.comm().sum(std::span(reinterpret_cast<int64_t*>(scatter), task.problems * sizeof(Scatter) / sizeof(int64_t)));
  for (int32_t problem = 0; problem < task.problems; ++problem) {
    result.plain_scatter.push_back(scatter[problem].plain.rounded());
    result.weighted_scatter.push_back(task.weighted ? scatter[problem].weighted.rounded()
                                                    : result.plain_scatter.back());
  }
  return result;
}

void check_rows(const Executor& exec, const Task& task, RowStore& store, const DeviceModel& model,
                const BlockVisitor& also, const std::array<Transfer, 2>& results) {
  checked_counters(exec, task, store, model, also, {.last = true}, take_workspace<SurveyArrays>(exec.memory, task),
                   results);
}

Bytes survey_workspace(const Task& task) { return workspace_bytes<SurveyArrays>(task); }

SumLayout expected_sums(const Task& task) {
  const auto usual = [](DType type) {
    constexpr int kUsualRange = 48;  // Powers of two from the smallest magnitude to the largest.
    const Precision precision = precision_of(type);
    const int highest = std::min(precision.highest, precision.lowest + precision.mantissa + kUsualRange);
    return Bits{-highest + precision.lowest, precision.mantissa - highest + precision.lowest, 0};
  };
  const Bits weights = usual(task.weight_type);
  return layout_for(task, usual(summed_type(task)), task.weighted ? &weights : nullptr, task.clusters);
}

}  // namespace flashkmeans::engine
