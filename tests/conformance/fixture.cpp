#include "conformance/fixture.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <iomanip>
#include <iostream>
#include <map>
#include <numeric>
#include <sstream>
#include <utility>

namespace flashkmeans::test {
namespace {

constexpr int kMostReports = 6;

template <class T>
void append(std::vector<T>& to, const std::vector<T>& more) {
  to.insert(to.end(), more.begin(), more.end());
}

/// All that a call returns, problem after problem. An empty field is not compared.
struct Answer {
  std::vector<int32_t> labels;
  std::vector<double> distances;
  std::vector<int64_t> counts;
  std::vector<double> inertia;
  std::vector<int64_t> order;
  std::vector<int64_t> offsets;
  std::vector<double> centroids;
  std::vector<int> iterations;
  std::vector<int> converged;
  std::vector<int64_t> refilled;
  std::vector<double> history;
  std::vector<int32_t> nearest;
  std::vector<double> nearest_distances;

  void add(const Labelling& labelling, bool with_distances) {
    append(labels, labelling.labels);
    append(counts, labelling.counts);
    if (with_distances) append(distances, labelling.distances);
    if (with_distances) inertia.push_back(labelling.inertia);
    std::vector<int64_t> rows(labelling.labels.size());
    std::iota(rows.begin(), rows.end(), 0);
    std::stable_sort(rows.begin(), rows.end(),
                     [&](int64_t a, int64_t b) { return labelling.labels[a] < labelling.labels[b]; });
    append(order, rows);
    offsets.push_back(0);
    for (const int64_t count : labelling.counts) offsets.push_back(offsets.back() + count);
  }

  void add(const std::vector<IterationStats>& run, int iteration_count, bool has_converged) {
    iterations.push_back(iteration_count);
    converged.push_back(has_converged ? 1 : 0);
    for (const IterationStats& stats : run) refilled.push_back(stats.refilled);
  }
};

struct Expectation {
  Answer assigned;
  Answer listed;
  Answer fitted;
};

/// It varies from case to case, and is seldom long.
int list_length(const Problem& problem) {
  constexpr std::array kLengths = {2, 10, 1, 3, 5, 2, 40, 256};
  const int64_t choice = (problem.rows.rows + problem.rows.dims + problem.start.rows) % std::ssize(kLengths);
  return static_cast<int>(std::min<int64_t>(kLengths[choice], problem.start.rows));
}

Expectation consult_oracle(const std::vector<Problem>& problems) {
  Expectation want;
  for (const Problem& problem : problems) {
    const Solution solution = oracle_fit(problem);
    want.assigned.add(solution.first, true);
    want.fitted.add(solution.last, problem.relabel);
    want.fitted.add(solution.history, static_cast<int>(solution.history.size()), solution.converged);
    append(want.fitted.centroids, solution.centroids.values);
  }
  want.listed = want.assigned;
  for (const Problem& problem : problems) {
    const Lists lists = oracle_nearest(problem.metric == Metric::cosine ? unit_rows(problem.rows) : problem.rows,
                                       problem.metric == Metric::l2 ? problem.start : unit_rows(problem.start),
                                       list_length(problems.front()));
    append(want.listed.nearest, lists.centroids);
    append(want.listed.nearest_distances, lists.distances);
  }
  return want;
}

/// `call(outputs)` runs the library. Every output is asked for, and starts as a value that is never right.
template <class Call>
Answer ask(const std::vector<Problem>& problems, int64_t clusters, const Call& call) {
  Answer got;
  size_t rows = 0;
  for (const Problem& problem : problems) rows += problem.rows.rows;
  got.distances.assign(rows, -1);
  got.order.assign(rows, -1);
  got.offsets.assign(problems.size() * (clusters + 1), -1);
  const Result& result =
      call(Outputs{.distances = got.distances.data(), .order = got.order.data(), .offsets = got.offsets.data()});
  got.labels = result.labels;
  got.counts = result.counts;
  got.centroids = result.centroids;
  for (const Summary& summary : result.problems) {
    got.inertia.push_back(summary.inertia);
    got.add(summary.history, summary.iterations, summary.converged);
    for (const IterationStats& stats : summary.history) append(got.history, {stats.inertia, stats.shift});
  }
  return got;
}

/// `width` values make one row of the field.
template <class T>
void compare(std::ostream& out, const char* field, const std::vector<T>& got, const std::vector<T>& want,
             size_t width = 1) {
  if (want.empty()) return;
  if (got.size() != want.size()) {
    out << "\n  " << field << ": " << got.size() << " values, want " << want.size();
    return;
  }
  std::vector<size_t> wrong;
  for (size_t i = 0; i < want.size(); ++i) {
    if (std::bit_cast<std::array<char, sizeof(T)>>(got[i]) != std::bit_cast<std::array<char, sizeof(T)>>(want[i])) {
      wrong.push_back(i);
    }
  }
  if (wrong.empty()) return;
  out << "\n  " << field << ": " << wrong.size() << " of " << want.size() << " wrong, the last in row "
      << wrong.back() / width;
  wrong.resize(std::min<size_t>(wrong.size(), 3));
  for (const size_t i : wrong) {
    out << "; row " << i / width;
    if (width > 1) out << " column " << i % width;
    out << " got " << got[i] << " want " << want[i];
  }
}

std::string differences(const char* call, const Answer& got, const Answer& want, int64_t dims) {
  std::ostringstream out;
  out << std::setprecision(17);
  compare(out, "iterations", got.iterations, want.iterations);
  compare(out, "converged", got.converged, want.converged);
  compare(out, "refilled", got.refilled, want.refilled);
  compare(out, "centroids", got.centroids, want.centroids, dims);
  compare(out, "labels", got.labels, want.labels);
  compare(out, "distances", got.distances, want.distances);
  const size_t length = std::max<size_t>(1, want.nearest.size() / std::max<size_t>(1, want.labels.size()));
  compare(out, "nearest", got.nearest, want.nearest, length);
  compare(out, "nearest distances", got.nearest_distances, want.nearest_distances, length);
  if (out.view().empty()) {  // These follow from the above.
    compare(out, "counts", got.counts, want.counts);
    compare(out, "inertia", got.inertia, want.inertia);
    compare(out, "order", got.order, want.order);
    compare(out, "offsets", got.offsets, want.offsets);
    compare(out, "history (inertia, shift)", got.history, want.history, 2);
  }
  return out.view().empty() ? "" : call + out.str();
}

/// The starts and weights of all problems, as one call takes them.
struct Joined {
  Joined(const std::vector<Problem>& problems, Options shared) : options(std::move(shared)) {
    for (const Problem& problem : problems) {
      append(starts, problem.start.values);
      append(weights, problem.weights);
    }
    if (options.start.data != nullptr) {
      options.start.data = starts.data();
      options.start.problems = std::ssize(problems);
    }
    if (!weights.empty()) options.weights = MatrixView{weights.data(), DType::f64, std::ssize(weights), 1};
  }

  std::vector<double> starts;
  std::vector<double> weights;
  Options options;
};

/// Makes a value once for each test and case, whatever the number of back ends.
template <class Make>
const auto& remembered(const std::string& what, const Make& make) {
  static std::map<std::string, decltype(make())> known;
  const std::string test = testing::UnitTest::GetInstance()->current_test_info()->name();
  const std::string key = test.substr(0, test.find('/')) + " " + what;
  if (!known.contains(key)) known.emplace(key, make());
  return known.at(key);
}

std::string describe(const std::string& what, const std::vector<Problem>& problems) {
  const Problem& first = problems.front();
  std::ostringstream out;
  out << what << " (" << name_of(first.type) << " B=" << problems.size() << " N=" << first.rows.rows
      << " D=" << first.rows.dims << " K=" << first.start.rows << " "
      << std::array{"l2", "cosine", "dot"}[static_cast<int>(first.metric)] << (first.weights.empty() ? "" : " weighted")
      << " max_iter=" << first.max_iter << ")";
  return out.str();
}

std::map<std::string, Plan>& plans() {
  static std::map<std::string, Plan> by_name;
  return by_name;
}

/// Plans must go before the CUDA runtime does.
class PlanCleanup : public testing::Environment {
  void TearDown() override { plans().clear(); }
};
[[maybe_unused]] const auto* const kCleanup = testing::AddGlobalTestEnvironment(new PlanCleanup);

std::vector<Backend> all_backends() {
  const auto on = [](const char* device, Tuning tuning = {}, int threads = 0) {
    return Resources{.device = device, .threads = threads, .tuning = tuning};
  };
  return {{"cpu", on("cpu")},
          {"cpu_blocks", on("cpu", {.block_rows = 500}, 3), Delivery::source},
          {"cpu_search", on("cpu"), Delivery::host, Switch::on},
          {"cuda_auto", on("cuda")},
          {"cuda_wgmma", on("cuda", {.kernel = Kernel::wgmma})},
          {"cuda_mma", on("cuda", {.kernel = Kernel::mma})},
          {"cuda_k8", on("cuda", {.kernel = Kernel::mma_k8})},
          {"cuda_skipping", on("cuda", {.skipping = Switch::on})},
          {"cuda_splits2", on("cuda", {.skipping = Switch::off, .centroid_splits = 2})},
          {"cuda_splits3", on("cuda", {.changed_rows_only = false, .centroid_splits = 3})},
          {"cuda_blocks", on("cuda", {.block_rows = 500}), Delivery::source},
          {"cuda_inplace", on("cuda"), Delivery::device},
          {"cuda_search", on("cuda"), Delivery::host, Switch::on},
          {"cuda_search_skipping", on("cuda", {.kernel = Kernel::mma, .skipping = Switch::on, .centroid_splits = 2}),
           Delivery::device, Switch::on},
          {"cuda_twice", on("cuda:0,0")}};
}

}  // namespace

void Conformance::SetUp() {
  const Resources& resources = GetParam().resources;
  if (resources.device == "cpu") return;
  static std::string why_none;
  static const std::vector<GpuInfo> gpus = list_gpus(&why_none);
  if (gpus.empty()) {
    ASSERT_EQ(std::getenv("FLASHKMEANS_REQUIRE_GPU"), nullptr) << "a GPU is required, but " << why_none;
    GTEST_SKIP() << "no GPU: " << why_none;
  }
  if (resources.tuning.kernel == Kernel::mma && gpus.front().compute_capability < 80) {
    GTEST_SKIP() << "this kernel needs sm_80";
  }
  if (resources.tuning.kernel == Kernel::wgmma && gpus.front().compute_capability != 90) {
    GTEST_SKIP() << "this kernel needs sm_90";
  }
}

Plan& Conformance::plan() {
  Plan& own = plans().try_emplace(GetParam().name, GetParam().resources).first->second;
  own.set_search(GetParam().search);
  return own;
}

void Conformance::report(const std::string& what, const std::vector<Problem>& problems, const std::string& faults) {
  if (faults.empty()) return;
  if (++failures_ <= kMostReports) {
    ADD_FAILURE() << describe(what, problems) << ": " << faults;
  } else {
    std::cout << "also wrong: " << describe(what, problems) << "\n";
  }
}

void Conformance::check(const std::string& what, const std::vector<Problem>& problems, Layout layout) {
  const Input input(problems, layout, GetParam().delivery);
  check_on(plan(), what, problems, input.given());
}

void Conformance::check_on(Plan& own_plan, const std::string& what, const std::vector<Problem>& problems,
                           const Rows& rows) {
  const Expectation& want = remembered(describe(what, problems), [&] { return consult_oracle(problems); });
  const Joined joined(problems, options_of(problems.front()));
  const Options& options = joined.options;
  const Matrix& start = problems.front().start;
  std::string faults;
  try {
    const auto assign = [&](const Outputs& outputs) -> const Result& {
      return own_plan.assign(rows, options.start, {.metric = options.metric, .weights = options.weights}, outputs);
    };
    faults = differences("assign", ask(problems, start.rows, assign), want.assigned, start.dims);
    std::vector<int32_t> nearest(want.listed.nearest.size() + 1, -1);
    std::vector<double> distances(nearest.size(), -1);
    own_plan.set_nearest({list_length(problems.front()), Location::host, nearest.data(), distances.data()});
    Answer listed = ask(problems, start.rows, assign);
    own_plan.set_nearest({});
    listed.nearest.assign(nearest.begin(), nearest.end() - 1);
    listed.nearest_distances.assign(distances.begin(), distances.end() - 1);
    faults += differences("assign with lists", listed, want.listed, start.dims);
    if (faults.empty() && start.rows <= problems.front().rows.rows) {
      const Answer fitted = ask(problems, start.rows, [&](const Outputs& outputs) -> const Result& {
        return own_plan.fit(rows, options, outputs);
      });
      faults = differences("fit", fitted, want.fitted, start.dims);
    }
  } catch (const Error& error) {
    faults = std::string("threw: ") + error.what();
    own_plan.set_nearest({});
  }
  report(what, problems, faults);
}

void Conformance::check_against_cpu(const std::string& what, const std::vector<Problem>& problems,
                                    const Options& options, Layout layout) {
  const Joined joined(problems, options);
  const auto fit_on = [&](Plan& own_plan, Delivery delivery) {
    const Input input(problems, layout, delivery);
    return ask(problems, options.clusters, [&](const Outputs& outputs) -> const Result& {
      return own_plan.fit(input.given(), joined.options, outputs);
    });
  };
  const int64_t dims = problems.front().rows.dims;
  std::string faults;
  try {
    const Answer& want = remembered(describe(what, problems), [&] {
      Plan reference({.device = "cpu", .threads = 1});
      Answer answer = fit_on(reference, Delivery::host);
      Answer labelled;
      auto centroids = answer.centroids.begin();
      for (const Problem& problem : problems) {
        const auto end = centroids + options.clusters * dims;
        const Matrix own(dims, {std::exchange(centroids, end), end});
        const bool unit = options.metric == Metric::cosine;
        labelled.add(oracle_assign(unit ? unit_rows(problem.rows) : problem.rows, own, problem.weights), true);
      }
      faults = differences("the CPU's labels for its own centroids", answer, labelled, dims);
      return answer;
    });
    faults += differences("fit, against the CPU", fit_on(plan(), GetParam().delivery), want, dims);
  } catch (const Error& error) {
    faults = std::string("threw: ") + error.what();
  }
  report(what, problems, faults);
}

INSTANTIATE_TEST_SUITE_P(, Conformance, testing::ValuesIn(all_backends()), testing::PrintToStringParamName());

}  // namespace flashkmeans::test
