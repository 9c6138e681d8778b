#include "engine/call/partition.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>

namespace flashkmeans::engine {
namespace {

uint64_t hash_of(const std::string& text) {
  uint64_t hash = 0;
  for (const char letter : text) hash = mix_bits(hash + static_cast<uint8_t>(letter));
  return hash;
}

/// Of everything that members must agree on, or their collectives would not match.
uint64_t hash_of(const Call& call) {
  const Options& options = *call.options;
  uint64_t hash = 0;
  const auto add = [&](auto... values) { ((hash = mix_bits(hash + static_cast<uint64_t>(values) + 1)), ...); };
  add(call.trains, call.rows_are_local, call.rows.dims(), call.rows.type(), call.rows.problems(), call.clusters,
      call.given, options.metric, call.limit.max_size, bits_as<uint64_t>(call.limit.balance));
  for (const double price : call.prices) add(bits_as<uint64_t>(price));
  if (!call.rows_are_local)
    add(call.rows.rows(), call.targets.labels.data != nullptr, call.targets.distances.data != nullptr,
        call.targets.nearest.centroids ? call.nearest : 0);
  if (!call.trains) return hash;
  add(options.init, options.frozen, options.max_iter, bits_as<uint64_t>(options.tol), options.seed, options.n_init,
      options.empty, options.sample, options.relabel, !options.relabel && call.targets.want_distances());
  if (call.minibatch) add(bits_as<uint64_t>(call.minibatch->epochs), options.resume != nullptr);
  if (const Checkpoint* resume = options.resume) add(resume->run, resume->iteration, resume->centroids.size());
  return hash;
}

struct Introduction {
  uint64_t arguments;
  uint64_t machine;
  uint64_t device;
  int64_t rows;
  int64_t weight_type;  ///< -1 without weights.
};

/// Shares start on the source's chunks where that keeps them about equal.
Range even_share(Range all, int part, int parts, int64_t chunk) {
  const int64_t size = all.end - all.first;
  const auto bound = [&](int index) {
    const int64_t even = all.first + static_cast<int64_t>(static_cast<__int128_t>(size) * index / parts);
    return index == 0 || index == parts || size / parts < 16 * chunk ? even : even / chunk * chunk;
  };
  return {bound(part), bound(part + 1)};
}

}  // namespace

Partition::Partition(const Call& call, Collectives& comm, const Device& device, bool meets)
    : call_(call),
      comm_(comm),
      meets_(meets),
      rows_are_local_(call.rows_are_local && comm.ranks() > 1),
      sharers_{1, comm.members()} {
  if (call.weighted) weight_type_ = call.weight_type;
  if (meets && !comm.alone()) introduce(device);
  for (int64_t problem = 0; problem < call.rows.problems(); ++problem) {
    const int64_t rows = rows_of({problem, problem + 1});
    if (!rows_are_local_) check_enough_rows(problem, rows);
    if (rows > rows_of({longest_problem_, longest_problem_ + 1})) longest_problem_ = problem;
  }
  groups_on_device_ = comm.alone() && device.reaches(Location::device) && call.targets.order.at_hand &&
                      call.targets.labels.at_hand && rows_of({longest_problem_, longest_problem_ + 1}) <= kMaxBlockRows;
}

void Partition::introduce(const Device& device) {
  std::array<char, 256> machine{};
  gethostname(machine.data(), machine.size() - 1);
  const Introduction own{hash_of(call_), hash_of(machine.data()), hash_of(device.identity()), call_.rows.rows(),
                         weight_type_ ? static_cast<int64_t>(*weight_type_) : -1};
  sharers_ = {0, 0};
  std::optional<int64_t> weight_type;
  for (const Introduction& other : comm_.gather<Introduction>({own})) {
    // A rank without rows cannot be expected to have weights.
    if (other.rows > 0 && !weight_type) weight_type = other.weight_type;
    if (other.arguments != own.arguments || (other.rows > 0 && weight_type != other.weight_type))
      refuse("the ranks were given different options, shapes or outputs");
    sharers_.host += other.machine == own.machine ? 1 : 0;
    sharers_.device += other.device == own.device ? 1 : 0;
  }
  weight_type_.reset();
  if (weight_type && *weight_type >= 0) weight_type_ = static_cast<DType>(*weight_type);
}

Range Partition::own_problems() const {
  const Range all{0, call_.rows.problems()};
  return splits_problems() ? even_share(all, comm_.member(), comm_.members(), 1) : all;
}

int64_t Partition::rows_of(Range problems) const {
  return call_.rows.problem_start(problems.end) - call_.rows.problem_start(problems.first);
}

void Partition::check_enough_rows(int64_t problem, int64_t rows) const {
  if (rows > kMaxRows) refuse("there are " + std::to_string(rows) + " rows; at most 2^40 are supported");
  const auto those_rows = [&] {
    return std::to_string(rows) + " rows" + (call_.rows.problems() > 1 ? " of problem " + std::to_string(problem) : "");
  };
  if (call_.trains && rows < call_.clusters)
    refuse(std::to_string(call_.clusters) + " clusters are more than the " + those_rows());
  if (const int64_t least = ceil_div<int64_t>(rows, call_.clusters);
      call_.is_limited() && call_.most_rows(rows) < least)
    refuse(std::to_string(call_.clusters) + " clusters with a size limit of " + std::to_string(call_.limit.max_size) +
           " cannot hold the " + those_rows() + "; the limit must be at least " + std::to_string(least));
}

Task Partition::task_for(Range problems, Range rows) {
  Task task = static_cast<const Task&>(call_);
  task.members = splits_problems() ? &solo_ : &comm_;
  task.problems = static_cast<int32_t>(problems.end - problems.first);
  for (int64_t problem = problems.first; problem < problems.end; ++problem)
    task.longest = std::max(task.longest, rows_of({problem, problem + 1}));
  task.rows = call_.rows.slice(rows.first, rows.end - rows.first);
  task.weighted = weight_type_.has_value();
  task.weight_type = weight_type_.value_or(DType::f64);
  if (call_.weighted) task.weights = call_.weights.slice(rows.first, rows.end - rows.first);
  if (call_.start.problems() > 1)
    task.start = call_.start.slice(problems.first * call_.given, int64_t{task.problems} * call_.given);
  if (std::ssize(call_.prices) > call_.clusters)
    task.prices = call_.prices.subspan(problems.first * task.clusters, task.all_clusters());
  Targets& targets = task.targets;
  targets.prices = targets.prices.from(problems.first * task.clusters);
  targets.centroids = targets.centroids.from(problems.first * task.clusters * task.dims());
  targets.counts = targets.counts.from(problems.first * task.clusters);
  targets.labels = targets.labels.from(rows.first);
  targets.distances = targets.distances.from(rows.first);
  targets.nearest.centroids = targets.nearest.centroids.from(rows.first * task.nearest);
  targets.nearest.distances = targets.nearest.distances.from(rows.first * task.nearest);
  targets.order = groups_on_device_ ? targets.order.from(rows.first) : Target<int64_t>{};
  targets.offsets = targets.offsets.from(problems.first * (task.clusters + 1));
  if (targets.summaries != nullptr) targets.summaries += problems.first;
  return task;
}

Task Partition::share_of(int64_t problem) {
  const Range all{call_.rows.problem_start(problem), call_.rows.problem_start(problem + 1)};
  const int64_t chunk = call_.rows.preferred_rows();
  const Range of_rank = rows_are_local_ ? all : even_share(all, comm_.rank(), comm_.ranks(), chunk);
  const Range own = even_share(of_rank, comm_.member(), comm_.members(), chunk);
  Task task = task_for({problem, problem + 1}, own);
  task.first_row = own.first - all.first;
  if (rows_are_local_ && meets_) {
    std::tie(task.first_row, task.longest) = comm_.place_of(task.rows.rows());
    check_enough_rows(problem, task.longest);
    task.rows.number_from(task.first_row);
  } else if (rows_are_local_) {
    task.first_row += comm_.rank() * task.longest;
    task.longest *= comm_.ranks();
  }
  if (comm_.member() != 0) {
    task.targets.centroids = {};
    task.targets.counts = {};
    task.targets.prices = {};
    task.targets.summaries = nullptr;
  }
  return task;
}

Task Partition::whole(Range problems) {
  Task task = task_for(problems, {call_.rows.problem_start(problems.first), call_.rows.problem_start(problems.end)});
  if (task.longest * task.problems == task.rows.rows()) return task;
  for (int64_t problem = problems.first; problem <= problems.end; ++problem)
    task.starts.push_back(static_cast<int32_t>(rows_of({problems.first, problem})));
  return task;
}

template <class T>
void Partition::complete(const Executor& exec, T* all, const Task& task, int64_t width) {
  constexpr int64_t kAtOnce = kSharedBytes / sizeof(int64_t);
  std::vector<int64_t> words(kAtOnce);
  T* stage = reinterpret_cast<T*>(words.data());
  for (int64_t first = 0; first < task.longest * width; first += kAtOnce) {
    const int64_t end = std::min(first + kAtOnce, task.longest * width);
    const int64_t own_first = std::clamp(task.first_row * width, first, end);
    const int64_t own_end = std::clamp((task.first_row + task.rows.rows()) * width, first, end);
    std::fill(words.begin(), words.end(), 0);
    exec.copy_now(stage + (own_first - first), all + own_first, own_end - own_first);
    comm_.sum(std::span(words).first(ceil_div((end - first) * sizeof(T), sizeof(int64_t))));
    if (comm_.member() == 0) exec.copy_now(all + first, stage, end - first);
  }
}

void Partition::share_outputs(const Executor& exec, int64_t problem, const Task& task) {
  if (comm_.ranks() == 1 || rows_are_local_) return;
  const int64_t first = call_.rows.problem_start(problem);
  if (const auto& labels = call_.targets.labels) complete(exec, labels.data + first, task, 1);
  if (const auto& distances = call_.targets.distances) complete(exec, distances.data + first, task, 1);
  if (const NearestTargets& nearest = call_.targets.nearest; nearest.centroids) {
    complete(exec, nearest.centroids.data + first * task.nearest, task, task.nearest);
    complete(exec, nearest.distances.data + first * task.nearest, task, task.nearest);
  }
}

}  // namespace flashkmeans::engine
