#include "engine/call/queued_call.hpp"

#include <algorithm>
#include <limits>

#include "base/arena.hpp"
#include "engine/call/arguments.hpp"

namespace flashkmeans::engine {
namespace {

constexpr int64_t kMostGroupProblems = 1 << 14;
constexpr int64_t kMostBlockValues = 1 << 29;  // Keeps the back end's copy of a block to about 1 GiB.

/// A format that holds the sums of any valid values of this type.
FixedPoint widest_format(DType type, bool unit_rows, int64_t terms) {
  const auto [lowest, highest] = type == DType::f64    ? std::pair(-1074, 333)
                                 : type == DType::f32  ? std::pair(-149, 128)
                                 : type == DType::bf16 ? std::pair(-133, 128)
                                 : type == DType::f16  ? std::pair(-24, 16)
                                                       : std::pair(0, 8);
  // A row is up to 2^8 times as long as its largest value, and the quotients have 53 bits.
  return unit_rows ? fixed_point_for(lowest - highest - 8 - 53, 1, terms) : fixed_point_for(lowest, highest, terms);
}

/// The first `rows` rows of each of some problems, from `first_row` of the first on.
RowBlock block_of(const RowInput& input, int64_t first_row, int64_t problems, int64_t rows) {
  RowBlock block = input.in_place(first_row, problems * rows);
  block.problems = static_cast<int32_t>(problems);
  block.longest = static_cast<int32_t>(rows);
  return block;
}

}  // namespace

/// Problems that are worked on together: several in one block, or one in any number of blocks.
class QueuedCall::Group {
 public:
  /// Without memory it only measures.
  Group(const QueuedCall& call, int64_t first, void* memory, int32_t* labels, double* centroids)
      : call_(call),
        first_(first),
        model_{call.shape_of(std::min(call.group_problems_, call.rows_.problems() - first))},
        footprint_(call.ops_.footprint(model_.shape)),
        labels_(labels) {
    const Shape& shape = model_.shape;
    const int64_t iterating = shape.iterates ? shape.problems : 0;
    Arena arena(memory);
    spoiled_ = arena.take<int32_t>(shape.problems);
    status_ = arena.take<RunStatus>(iterating);
    sums_ = arena.take<int64_t>(iterating * call.sums_.problem_words());
    zeroed_bytes_ = static_cast<int64_t>(arena.used());
    history_ = arena.take<IterationRecord>(iterating * kHistoryDepth);
    model_.centroids =
        call.fits() ? centroids : arena.take<double>(int64_t{shape.problems} * shape.clusters * shape.dims);
    model_.origins = arena.take<double>(int64_t{shape.problems} * shape.dims);
    model_.workspace = arena.take<std::byte>(static_cast<int64_t>(footprint_.workspace));
    const int64_t prepared_rows = shape.iterates ? shape.rows : shape.block_rows;
    states_ = arena.take<std::byte>(prepared_rows * static_cast<int64_t>(footprint_.state_per_row));
    copies_ = arena.take<std::byte>(prepared_rows * static_cast<int64_t>(footprint_.copy_per_row));
    divisors_ = shape.metric == Metric::cosine ? arena.take<double>(prepared_rows) : nullptr;
    bytes = arena.used();
  }

  void enqueue() const {
    Ops& ops = call_.ops_;
    call_.device_.transfer({{spoiled_, nullptr, round_up<int64_t>(zeroed_bytes_, 8)}});
    load_centroids();
    ops.begin(model_, block_at(0).rows);
    if (call_.fits()) for_each_block([&](const Block& block) { call_.validity_.find_spoiled(block.rows, spoiled_); });
    if (model_.shape.iterates) iterate();

    ops.prepare_centroids(model_, Visit::first);
    for_each_block([&](const Block& block) {
      if (model_.shape.one_pass) {
        ops.prepare_and_assign(model_, block, nullptr);
      } else {
        ops.assign(model_, block, Visit::first, {}, nullptr);
      }
      call_.validity_.strike_labels(block, footprint_.state_per_row, spoiled_);
    });
    if (call_.fits()) call_.validity_.strike_centroids(model_, spoiled_);
  }

  size_t bytes = 0;

 private:
  void load_centroids() const {
    const Shape& shape = model_.shape;
    const bool one_set = call_.start_.problems() == 1;
    RowBlock start = block_of(call_.start_, one_set ? 0 : first_ * shape.clusters, shape.problems, shape.clusters);
    if (one_set) start.problem_skew = -shape.clusters * start.row_stride;
    call_.validity_.widen_centroids(call_.ops_, start, shape.metric != Metric::l2, model_.centroids, spoiled_);
  }

  void iterate() const {
    Ops& ops = call_.ops_;
    Model running = model_;
    running.status = status_;
    const UpdateRule rule = {.layout = call_.sums_,
                             .max_iter = call_.request_.iterations.value_or(0),
                             .history = history_,
                             .most_explained = std::numeric_limits<double>::infinity()};
    for_each_block([&](const Block& block) { ops.prepare_rows(model_, block, nullptr, nullptr); });
    for (int iteration = 0; iteration < rule.max_iter; ++iteration) {
      const Visit visit = iteration == 0 ? Visit::first : Visit::again;
      ops.prepare_centroids(running, visit);
      for_each_block([&](const Block& block) { ops.assign(running, block, visit, rule.layout, sums_); });
      ops.finalize(running, rule, sums_);
    }
  }

  /// `row` counts within the first problem. Blocks that are visited only once share their memory.
  [[nodiscard]] Block block_at(int64_t row) const {
    const int64_t rows_each = call_.request_.rows.rows;
    const size_t place = model_.shape.iterates ? row : 0;
    Block block = {block_of(call_.rows_, first_ * rows_each + row, model_.shape.problems,
                            std::min(call_.block_rows_, rows_each - row)),
                   labels_ + row, states_ + place * footprint_.state_per_row,
                   footprint_.copy_per_row > 0 ? copies_ + place * footprint_.copy_per_row : nullptr};
    if (divisors_ != nullptr) block.rows.divisors = divisors_ + place;
    return block;
  }

  template <class Visitor>
  void for_each_block(const Visitor& visit) const {
    for (int64_t row = 0; row < call_.request_.rows.rows; row += call_.block_rows_) visit(block_at(row));
  }

  const QueuedCall& call_;
  int64_t first_;
  Model model_;
  Footprint footprint_;
  int32_t* labels_;
  int32_t* spoiled_;
  RunStatus* status_;
  int64_t* sums_;
  int64_t zeroed_bytes_;  ///< Of those three.
  IterationRecord* history_;
  std::byte* states_;
  std::byte* copies_;
  double* divisors_;
};

QueuedCall::QueuedCall(const Backend& backend, ValidityOps& validity, const QueuedRequest& request)
    : device_(*backend.device), ops_(*backend.ops), validity_(validity), request_(request) {
  const Options options = {.metric = request.metric};
  const Call call = check_call(request.rows, &request.centroids, options, nullptr);
  rows_ = call.rows;
  start_ = call.start;
  const int64_t rows_each = request.rows.rows;
  if (!rows_.lies_where(device_) || !start_.lies_where(device_))
    refuse("the rows and the centroids must both be on " + device_.name());
  if (!request.rows.row_offsets.empty()) refuse("the problems of a queued call must be of one size");
  if (request.iterations.value_or(0) < 0) refuse("the number of iterations must not be negative");
  if (fits() && rows_each < call.clusters)
    refuse(std::to_string(call.clusters) + " clusters are more than the " + std::to_string(rows_each) + " rows");
  sums_ = {widest_format(rows_.type(), request.metric == Metric::cosine, rows_each), {}, rows_.dims(), call.clusters};
  if (!fits()) direct_ = DirectStep::of(ops_, rows_, start_, request.metric, false);
  if (rows_each == 0 || direct_) return;

  const int64_t problems = std::min({rows_.problems(), kMostGroupProblems, kMaxClusters / call.clusters});
  const int64_t best_rows = ops_.footprint(shape_of(problems)).best_block_rows;
  const int64_t most_rows = std::min({best_rows, int64_t{kMaxBlockRows}, kMostBlockValues / rows_.dims()});
  block_rows_ = std::min(rows_each, most_rows);
  group_problems_ = std::clamp<int64_t>(most_rows / rows_each, 1, problems);
}

Shape QueuedCall::shape_of(int64_t problems) const {
  return {.type = rows_.type(),
          .dims = rows_.dims(),
          .clusters = sums_.clusters,
          .problems = static_cast<int32_t>(problems),
          .metric = request_.metric,
          .rows = problems * request_.rows.rows,
          .block_rows = static_cast<int32_t>(problems * block_rows_),
          .aligned = is_aligned(rows_.in_place(0, 0)),
          .iterates = request_.iterations.value_or(0) > 0,
          .tuning = {.skipping = Switch::off},  // Its bounds take the values to be valid.
          .search = Switch::off,
          .one_pass = request_.iterations.value_or(0) == 0};
}

size_t QueuedCall::workspace_bytes() const {
  if (rows_.rows() == 0) return 0;
  if (direct_) return Arena::kAlignment + direct_->workspace_bytes;
  const auto bytes_from = [&](int64_t first) { return Group(*this, first, nullptr, nullptr, nullptr).bytes; };
  const int64_t last = (rows_.problems() - 1) / group_problems_ * group_problems_;
  return Arena::kAlignment + (last == 0 ? bytes_from(0) : std::max(bytes_from(0), bytes_from(last)));
}

void QueuedCall::enqueue(void* workspace, int32_t* labels, double* centroids) const {
  void* aligned = static_cast<std::byte*>(workspace) + -reinterpret_cast<uintptr_t>(workspace) % Arena::kAlignment;
  if (direct_) return direct_->ops->assign_directly({direct_->work.rows, direct_->work.centroids, labels}, aligned);
  for (int64_t first = 0; rows_.rows() > 0 && first < rows_.problems(); first += group_problems_) {
    double* own_centroids = fits() ? centroids + first * sums_.clusters * sums_.dims : nullptr;
    Group(*this, first, aligned, labels + first * request_.rows.rows, own_centroids).enqueue();
  }
}

}  // namespace flashkmeans::engine
