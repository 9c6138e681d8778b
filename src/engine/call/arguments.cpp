#include "engine/call/arguments.hpp"

#include <algorithm>
#include <cmath>

#include "base/element.hpp"
#include "base/portable.hpp"
#include "engine/errors.hpp"
#include "engine/stages/minibatch/schedule.hpp"

namespace flashkmeans::engine {
namespace {

using std::to_string;

template <class Enum>
void check_enum(Enum value, Enum last, const char* name) {
  if (static_cast<unsigned>(value) > static_cast<unsigned>(last))
    refuse(std::string(name) + " has the unknown value " + to_string(static_cast<int>(value)));
}

void check_at_least(int64_t value, int64_t least, const char* name) {
  if (value < least) refuse(std::string(name) + " must be at least " + to_string(least) + ", not " + to_string(value));
}

void add_weights(Call& call, const Rows& weights) {
  call.weighted = weights.given() || weights.view.rows != 0;
  if (!call.weighted) return;
  call.weights = RowInput(weights, "the weights");
  call.weight_type = call.weights.type();
  if (call.weights.dims() != 1) refuse("the weights must be one column, not " + to_string(call.weights.dims()));
  if (call.weights.rows() != call.rows.rows())
    refuse("there are " + to_string(call.weights.rows()) + " weights for " + to_string(call.rows.rows()) + " rows");
  if (!call.weights.evenly_spaced()) refuse("the weights of a batch must follow each other with one stride");
}

void add_start(Call& call, const MatrixView& start) {
  const std::string name = call.trains ? "the starting centroids" : "the centroids";
  call.start = RowInput(start, name);
  if (start.dims != call.rows.dims())
    refuse(name + " have " + to_string(start.dims) + " dimensions, but the rows have " + to_string(call.rows.dims()));
  if (!start.row_offsets.empty()) refuse(name + " cannot have row_offsets: every problem has the same clusters");
  if (start.problems != 1 && start.problems != call.rows.problems())
    refuse(name + " are for " + to_string(start.problems) + " problems, but there are " +
           to_string(call.rows.problems()));
  if (start.rows < 1 || start.rows > kMaxClusters)
    refuse(name + " make " + to_string(start.rows) + " clusters; 1 to " + to_string(kMaxClusters) + " are supported");
  call.clusters = call.given = static_cast<int32_t>(start.rows);
}

void check_training(Call& call, const Options& options) {
  const int64_t clusters = options.clusters != 0 ? options.clusters : call.given;
  if (clusters < 1 || clusters > kMaxClusters)
    refuse("the number of clusters must be 1 to " + to_string(kMaxClusters) + ", not " + to_string(clusters));
  if (call.given > clusters)
    refuse("there are " + to_string(call.given) + " starting centroids for " + to_string(clusters) + " clusters");
  call.clusters = static_cast<int32_t>(clusters);
  check_enum(options.init, Init::random, "init");
  check_enum(options.empty, EmptyClusters::keep, "empty");
  check_at_least(options.frozen, 0, "frozen");
  check_at_least(options.max_iter, 0, "max_iter");
  check_at_least(options.n_init, 1, "n_init");
  check_at_least(options.sample, 0, "sample");
  if (options.frozen > call.given)
    refuse(to_string(options.frozen) + " centroids are to be frozen, but the start has " + to_string(call.given));
  if (!std::isfinite(options.tol) || options.tol < 0) refuse("tol must be finite and not negative");
  if (std::isnan(options.checkpoint_seconds) || options.checkpoint_seconds < 0)
    refuse("checkpoint_seconds must not be negative");
  if (options.sample > 0 && options.sample < clusters)
    refuse("a sample of " + to_string(options.sample) + " rows is too small for " + to_string(clusters) + " clusters");
  if (call.rows.problems() > 1 && (options.on_checkpoint || options.resume != nullptr))
    refuse("a checkpoint holds one problem, so a batch can neither write one nor resume");
}

bool is_valid_price(double price) { return price >= 0 && price <= 1e250; }

void add_size_limit(Call& call, const SizeLimit& limit) {
  check_at_least(limit.max_size, 0, "max_size");
  if (limit.balance != 0 && !(limit.balance >= 1 && std::isfinite(limit.balance)))
    refuse("balance must be finite and at least 1");
  if (limit.max_size > 0 && limit.balance > 0) refuse("give either max_size or balance, not both");
  check_enum(limit.location, Location::device, "the location of the prices");
  call.limit = limit;
  if (!call.is_limited() && limit.prices != nullptr) refuse("there are prices only under a size limit");
  if (!call.is_limited()) return;
  if (call.weighted)
    refuse("a size limit takes no weights: it counts rows, and its prices hold only if all weigh the same");
  if (call.trains && !call.options->relabel) refuse("a size limit is met in the last pass, so it needs relabel");
}

void add_prices(Call& call, std::span<const double> prices) {
  if (call.trains || prices.empty()) return;
  if (call.is_limited()) refuse("rows are labelled either by given prices or under a size limit, not both");
  if (std::ssize(prices) != call.clusters && std::ssize(prices) != call.clusters * call.rows.problems())
    refuse("there are " + to_string(prices.size()) + " prices for " + to_string(call.clusters) + " clusters");
  if (const auto bad = std::ranges::find_if_not(prices, is_valid_price); bad != prices.end())
    refuse("price " + to_string(bad - prices.begin()) + " is not a number from 0 to 1e250");
  call.prices = prices;
}

void check_checkpoint(const Call& call, const Checkpoint& checkpoint) {
  const auto require = [](bool holds, const std::string& otherwise) {
    if (!holds) throw CheckpointError(otherwise);
  };
  for (const auto* centroids : {&checkpoint.centroids, &checkpoint.previous_centroids, &checkpoint.best_centroids}) {
    if (centroids == &checkpoint.previous_centroids &&
        (checkpoint.iteration == 0 ? call.minibatch.has_value() : call.is_limited()))
      continue;
    require(centroids->empty() || std::ssize(*centroids) == int64_t{call.clusters} * call.rows.dims(),
            "is not for " + to_string(call.clusters) + " clusters of " + to_string(call.rows.dims()) + " dimensions");
    // A weighted mean of valid values can round to just above the limit.
    require(std::all_of(centroids->begin(), centroids->end(), [](double value) { return is_valid_value(value / 2); }),
            "is damaged: a centroid is not finite or too large");
  }
  if (const std::vector<double>& prices = checkpoint.previous_centroids; call.is_limited() && checkpoint.iteration > 0)
    require(std::ssize(prices) == round_up(call.clusters, call.dims()) && std::ranges::all_of(prices, is_valid_price),
            "does not hold the prices of a run with a size limit");
  const bool holds_training = checkpoint.iteration == 0 && !checkpoint.previous_centroids.empty();
  require(call.minibatch ? holds_training || checkpoint.centroids.empty() || checkpoint.iteration >= kCurvePoints
                         : !holds_training,
          "is of the other method");
  const Options& options = *call.options;
  require(checkpoint.run >= 0 && checkpoint.run <= call.runs(),
          "is from run " + to_string(checkpoint.run) + ", beyond n_init");
  require(checkpoint.iteration <= options.max_iter,
          "is from iteration " + to_string(checkpoint.iteration) + ", beyond max_iter");
  require(std::ssize(checkpoint.history) == checkpoint.iteration &&
              (checkpoint.iteration == 0 || !checkpoint.centroids.empty()) &&
              (checkpoint.run == 0) == checkpoint.best_centroids.empty(),
          "is damaged: its parts do not agree");
}

}  // namespace

Call check_call(const Rows& rows, const MatrixView* centroids, const Options& options, const MiniBatch* minibatch) {
  Call call;
  call.options = &options;
  call.trains = centroids == nullptr;
  call.rows = RowInput(rows, "the rows");
  check_enum(options.metric, Metric::dot, "metric");
  add_weights(call, options.weights);
  if (!call.trains) {
    add_start(call, *centroids);
    return call;
  }
  if (options.start.data != nullptr || options.start.rows != 0) add_start(call, options.start);
  check_training(call, options);
  if (minibatch != nullptr) {
    if (!(minibatch->epochs >= 0 && minibatch->epochs <= 1e9)) refuse("epochs must be from 0, for the default, to 1e9");
    check_at_least(minibatch->max_iter, 0, "max_iter");
    call.minibatch = *minibatch;
    call.labels = options.relabel || minibatch->max_iter > 0 || call.runs() > 1 || options.sample > 0;
  }
  return call;
}

Options options_for(const Options& options, const MiniBatch& minibatch) {
  Options own = options;
  own.max_iter = kCurvePoints + std::clamp(minibatch.max_iter, 0, INT32_MAX - kCurvePoints);
  return own;
}

void add_settings(Call& call, const PlanSettings& settings) {
  check_enum(settings.search, Switch::off, "search");
  add_size_limit(call, settings.limit);
  add_prices(call, settings.prices);
  if (call.trains && call.options->resume != nullptr) check_checkpoint(call, *call.options->resume);
  call.search = call.labels && !call.has_prices() ? settings.search : Switch::off;
  call.nearest = settings.nearest.count;
  if (call.nearest < 0 || call.nearest > kMostNearest)
    refuse("1 to " + to_string(kMostNearest) + " nearest centroids can be listed, not " + to_string(call.nearest));
  if (call.nearest > call.clusters)
    refuse("the " + to_string(call.nearest) + " nearest centroids are asked for, but there are only " +
           to_string(call.clusters) + " clusters");
  if (call.nearest > 0 && call.trains && !call.options->relabel)
    refuse("the nearest centroids are found in the last pass, so they need relabel");
}

void check_outputs(const Nearest& nearest) {
  check_enum(nearest.location, Location::device, "the location of the nearest centroids");
  const bool buffered = nearest.sink == nullptr;
  if (nearest.count > 0 && ((nearest.centroids != nullptr) != buffered || (nearest.distances != nullptr) != buffered))
    refuse("the nearest centroids need either both of their buffers or a sink");
}

void check_outputs(const Outputs& outputs) {
  check_enum(outputs.location, Location::device, "the outputs' location");
  if ((outputs.order == nullptr) != (outputs.offsets == nullptr)) refuse("order and offsets must be given together");
}

void check_resources(const Resources& resources) {
  check_at_least(resources.device_memory, 0, "device_memory");
  check_at_least(resources.host_memory, 0, "host_memory");
  check_at_least(resources.threads, 0, "threads");
  const Tuning& tuning = resources.tuning;
  check_enum(tuning.kernel, Kernel::mma_k8, "kernel");
  check_enum(tuning.skipping, Switch::off, "skipping");
  check_at_least(tuning.block_rows, 0, "block_rows");
  check_at_least(tuning.centroid_splits, 0, "centroid_splits");
  const Communicator* ranks = resources.communicator;
  if (ranks != nullptr && (ranks->rank() < 0 || ranks->rank() >= ranks->size()))
    refuse("the communicator has rank " + to_string(ranks->rank()) + " of " + to_string(ranks->size()));
}

}  // namespace flashkmeans::engine
