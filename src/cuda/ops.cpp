#include "cuda/ops.hpp"

#include "assign/filter_plain.hpp"
#include "assign/measure.hpp"
#include "assign/nearest.hpp"
#include "assign/raw_rows.hpp"
#include "balance/steps.hpp"
#include "base/arena.hpp"
#include "base/trace.hpp"
#include "common/elementwise.hpp"
#include "cuda/direct_ops.hpp"
#include "cuda/minibatch_ops.hpp"
#include "cuda/search/planner.hpp"
#include "seed/greedy.hpp"
#include "update/finalize.hpp"

namespace flashkmeans::gpu {
namespace {

using engine::Block;
using engine::Model;
using engine::Visit;

int32_t state_bytes(const Tiling& tiling) {
  return tiling.most_movers > 0 ? sizeof(kernels::SkipState) : sizeof(kernels::PackedNorms);
}

/// A kernel that starts early inherits the L1 cache of the one before it, which a long pass over rows would feel.
kernels::Launch for_a_pass(kernels::Launch launch, const RowBlock& rows) {
  constexpr int64_t kShortPassValues = 1 << 25;
  launch.starts_early &= int64_t{rows.rows} * rows.dims < kShortPassValues;
  return launch;
}

/// The steps that work on one model.
class ModelSteps {
 public:
  ModelSteps(CudaDevice& device, SearchPlanner& planner, const Model& model)
      : device_(device),
        planner_(planner),
        card_(device.card()),
        launch_(device.launch()),
        model_(model),
        shape_(model.shape),
        tiling_(choose_tiling(shape_, card_)),
        space_(shape_, tiling_, model.workspace) {}

  void begin(const RowBlock& rows) const {
    kernels::choose_frames(launch_, {rows, space_.frames, shape_.metric == Metric::l2, shape_.metric == Metric::cosine,
                                     tiling_.in_place, tiling_.accumulation, model_.origins});
    if (space_.skip_plan != nullptr)
      check(cudaMemsetAsync(space_.skip_plan, 0, sizeof(kernels::SkipPlan), launch_.stream), "starting a run");
  }

  void prepare_rows(const Block& block, SurveyCounters* counters, Scatter* scatter) const {
    auto* copy = tiling_.in_place ? nullptr : static_cast<uint16_t*>(block.copy);
    kernels::prepare_rows(for_a_pass(launch_, block.rows),
                          {block.rows, space_.frames, states(block), copy, model_.origins, counters, scatter});
  }

  void prepare_centroids(Visit visit) const {
    if (tiling_.has_tree) return kernels::build_tree(launch_, space_.tree.nodes, space_.tree.scratch, model_.centroids);
    if (visit == Visit::first || !tiling_.finalize_packs) kernels::pack_centroids(launch_, all_centroids());
    planner_.note_centroids(model_, visit);
  }

  void assign(const Block& block, Visit visit, const SumLayout& layout, int64_t* sums) const {
    const bool sorts = sums != nullptr && !sums_unsorted(block.rows, layout);
    const bool paired = tiling_.pairs_changes && kernels::can_sum_pairs(block.rows, layout);
    kernels::Moves moves = {layout, sums, sums != nullptr && !sorts, {shape_.clusters, paired}};
    if (sorts && visit == Visit::again) {
      moves.counters = space_.counters;
      moves.placed = space_.cursors + int64_t{shape_.problems} * moves.keys.per_problem();
    }
    tiling_.has_tree ? label_by_tree(block, visit, moves) : label(block, visit, moves);
    if (sorts) accumulate(block, visit, moves);
  }

  void prepare_and_assign(const Block& block, SurveyCounters* counters) const {
    if (tiling_.reads_raw && !plan_search(block)) return label_raw(block, counters);
    prepare_rows(block, counters, nullptr);
    assign(block, Visit::first, {}, nullptr);
  }

  void sum_by_label(const Block& block, const SumLayout& layout, int64_t* sums) const {
    accumulate(block, Visit::first, {layout, sums, false, {shape_.clusters, false}});
  }

  void list_nearest(const Block& block, int32_t* centroids, double* distances) const {
    kernels::FilterArgs args =
        filter_args(block, space_.tiles, tiling_.problem_tiles, choose_split_tiles(shape_, tiling_, card_, block.rows));
    args.out = space_.filtered;
    filter(args);
    kernels::Launch listing = launch_;
    listing.starts_early = false;  // It would inherit the filter's small L1 cache.
    const kernels::RoundedPoints points = {args.rows, space_.rounded, folded_centre()};
    kernels::list_nearest(listing, {block.rows, args.states, args.terms, model_.centroids, shape_.clusters, args.splits,
                                    args.split_tiles * tiling_.format.centroids, args.group_mask, args.out.grids,
                                    shape_.nearest, block.labels, centroids, distances, points});
  }

  void finalize(const engine::UpdateRule& rule, const int64_t* sums) const {
    kernels::finalize(launch_,
                      {rule.layout, sums, model_.centroids, model_.origins, shape_.metric != Metric::l2, rule.frozen,
                       rule.max_iter, rule.halt_on_empty, model_.status, rule.history, rule.most_explained,
                       space_.cluster_terms, space_.drifts, all_centroids(), tiling_.finalize_packs});
  }

 private:
  /// Returns whether the rows are spared the full filter. Asking again costs nothing.
  [[nodiscard]] bool plan_search(const Block& block) const {
    if (block.ceilings == nullptr) planner_.forget_axes();
    return tiling_.search_depth > 0 && planner_.prepare(search_steps(block), sketch_steps(block));
  }

  [[nodiscard]] SearchSteps search_steps(const Block& block) const {
    return {device_, model_, tiling_, space_, block, states(block)};
  }

  [[nodiscard]] SketchSteps sketch_steps(const Block& block) const {
    return {device_,
            model_,
            tiling_,
            space_,
            picking(block, tiling_.problem_tiles),
            [this](const kernels::FilterArgs& rows) { filter_with_allowances(rows); }};
  }

  void label(const Block& block, Visit visit, const kernels::Moves& moves) const {
    const TraceRange range("assign");
    kernels::FilterArgs args = picking(block, choose_split_tiles(shape_, tiling_, card_, block.rows));
    const bool searches = plan_search(block);
    if (visit == Visit::again && tiling_.most_movers > 0) {
      screen(block, searches);
      args.skip = space_.skip_plan;
      args.list = space_.list;
    }
    if (searches) planner_.run(search_steps(block), sketch_steps(block), visit, args);
    filter_with_allowances(args);
    settle(block, args, visit, moves);
  }

  void label_raw(const Block& block, SurveyCounters* counters) const {
    const TraceRange range("assign");
    kernels::FilterArgs args = picking(block, choose_split_tiles(shape_, tiling_, card_, block.rows));
    args.rows = block.rows;
    kernels::filter_narrow_raw(launch_, args, {space_.frames.float_centres, space_.frames.scales, counters});
    settle(block, args, Visit::first, {{}, nullptr, false, {shape_.clusters, false}});
  }

  void settle(const Block& block, const kernels::FilterArgs& args, Visit visit, const kernels::Moves& moves) const {
    kernels::Launch settling = launch_;
    settling.starts_early &= settles_early(tiling_, block.rows);
    kernels::settle(
        settling, {block.rows, args.states, args.terms, model_.status, model_.centroids, space_.float_centroids,
                   shape_.clusters, args.splits, args.split_tiles * tiling_.format.centroids, args.group_mask, args.out,
                   block.labels, visit == Visit::again, moves, args.allowances.slopes});
  }

  void label_by_tree(const Block& block, Visit visit, const kernels::Moves& moves) const {
    const TraceRange range("assign");
    kernels::walk_tree(launch_, space_.tree.nodes, block.rows, model_.status, space_.filtered.picks);
    kernels::settle(launch_, {.rows = block.rows,
                              .states = states(block),
                              .terms = space_.frames.terms,
                              .status = model_.status,
                              .centroids = model_.centroids,
                              .floats = {},
                              .clusters = shape_.clusters,
                              .found = space_.filtered,
                              .labels = block.labels,
                              .compare = visit == Visit::again,
                              .moves = moves});
  }

  void accumulate(const Block& block, Visit visit, const kernels::Moves& moves) const {
    const TraceRange range("update");
    const kernels::Changes changes = {block.rows, model_.status, shape_.clusters, block.labels, space_.filtered.picks};
    auto* room = reinterpret_cast<kernels::Entry*>(space_.filtered.candidates);
    if (visit == Visit::first) {  // From here on `sort_changes` leaves them zero.
      check(cudaMemsetAsync(space_.counters, 0, sizeof(int32_t) * space_.change_keys, launch_.stream), "summing rows");
    }
    const kernels::Entries entries =
        visit == Visit::again
            ? kernels::sort_changes(launch_, changes, moves.keys, room, space_.counters, space_.cursors)
            : kernels::sort_rows(launch_, changes, kernels::RowOrder::grouped, room, space_.sort_scratch);
    kernels::sum_entries(launch_, block.rows, entries, moves.layout, model_.status, moves.sums);
  }

  [[nodiscard]] kernels::RowStates states(const Block& block) const {
    return {static_cast<std::byte*>(block.state), state_bytes(tiling_)};
  }

  [[nodiscard]] const uint16_t* folded_centre() const {
    return tiling_.in_place ? space_.frames.half_centres : nullptr;
  }

  [[nodiscard]] kernels::PackArgs pack_args(std::byte* tiles, int32_t problem_tiles) const {
    return {model_.centroids, shape_.problems,  shape_.clusters, shape_.dims,   model_.status,
            space_.frames,    tiling_.in_place, tiling_.format,  problem_tiles, tiles};
  }

  [[nodiscard]] kernels::PackArgs all_centroids() const {
    kernels::PackArgs args = pack_args(space_.tiles, tiling_.problem_tiles);
    args.rounded = space_.rounded;
    args.floats = space_.float_centroids;
    args.sizes = space_.allowances.sizes;
    args.twin_table = space_.twin_table;
    args.twin_slots = space_.twin_slots;
    args.twins = space_.twins;
    return args;
  }

  [[nodiscard]] kernels::FilterArgs filter_args(const Block& block, const std::byte* tiles, int32_t problem_tiles,
                                                int32_t split_tiles) const {
    RowBlock rows = block.rows;
    if (tiling_.copies_rows()) {
      rows.values = block.copy;
      rows.type = DType::f16;
      rows.row_stride = rows.dims = round_up(rows.dims, 8);
      rows.problem_skew = 0;
    }
    const int groups = split_tiles * tiling_.format.centroids / kernels::kGroupCentroids;
    return {rows,
            states(block),
            space_.frames.terms,
            model_.status,
            tiles,
            tiling_.format,
            problem_tiles,
            split_tiles,
            ceil_div(problem_tiles, split_tiles),
            (1 << bit_length(groups - 1)) - 1,
            nullptr,
            nullptr,
            {},
            {},
            shape_.clusters};
  }

  /// Against all centroids, for labels.
  [[nodiscard]] kernels::FilterArgs picking(const Block& block, int32_t split_tiles) const {
    kernels::FilterArgs args = filter_args(block, space_.tiles, tiling_.problem_tiles, split_tiles);
    if (int64_t{args.splits} * block.rows.rows > INT32_MAX || int64_t{shape_.problems} * shape_.clusters >= INT32_MAX) {
      throw Error(ErrorCode::invalid_argument, "the batch has too many rows or clusters for one call; divide it");
    }
    args.allowances = space_.allowances;
    args.out = space_.filtered;
    if (args.splits == 1) args.out.scores = nullptr;
    return args;
  }

  void filter(const kernels::FilterArgs& args) const {
    const bool half_steps = shape_.tuning.kernel == Kernel::mma_k8;
    switch (tiling_.filter) {
      case Filter::few: return kernels::filter_few(launch_, args);
      case Filter::narrow: return kernels::filter_narrow(launch_, args);
      case Filter::wide: return kernels::filter_wide(launch_, args);
      case Filter::mma_narrow: return kernels::filter_mma_narrow(launch_, args, half_steps);
      case Filter::mma_wide: return kernels::filter_mma_wide(launch_, args, half_steps);
      case Filter::plain: return kernels::filter_plain(launch_, args);
    }
  }

  void filter_with_allowances(const kernels::FilterArgs& args) const {
    if (args.allowances.sizes != nullptr) kernels::set_allowances(launch_, args, shape_.clusters, space_.tiles);
    filter(args);
  }

  /// Lists the rows that need a full scan, if the device finds that skipping pays.
  void screen(const Block& block, bool searches) const {
    const int32_t mover_tiles = tiling_.most_movers / tiling_.format.centroids;
    kernels::FilterArgs scoring = filter_args(block, space_.mover_tiles, mover_tiles, mover_tiles);
    scoring.skip = space_.skip_plan;
    scoring.out = {space_.filtered.picks, nullptr, reinterpret_cast<float2*>(space_.filtered.candidates)};
    const kernels::SkipArgs args = {scoring.rows,
                                    scoring.states,
                                    scoring.terms,
                                    model_.status,
                                    space_.drifts,
                                    space_.rounded,
                                    folded_centre(),
                                    shape_.clusters,
                                    searches && planner_.is_crowded() ? 0 : tiling_.most_movers,
                                    tiling_.format.centroids,
                                    scoring.group_mask,
                                    shape_.tuning.skipping == Switch::on,
                                    block.labels,
                                    space_.skip_plan,
                                    space_.movers,
                                    scoring.out,
                                    space_.list,
                                    searches ? planner_.scan_share() : 1};
    kernels::PackArgs packing = pack_args(space_.mover_tiles, mover_tiles);
    packing.plan = space_.skip_plan;
    packing.movers = space_.movers;
    kernels::plan_skipping(launch_, args);
    kernels::pack_centroids(launch_, packing);
    filter(scoring);
    kernels::screen_rows(launch_, args);
  }

  CudaDevice& device_;
  SearchPlanner& planner_;
  const Card& card_;
  kernels::Launch launch_;
  const Model& model_;
  const engine::Shape& shape_;
  Tiling tiling_;
  Workspace space_;
};

struct GroupScratch {
  GroupScratch(int32_t rows, void* memory) {
    Arena arena(memory);
    room = arena.take<kernels::Entry>(2 * int64_t{rows} + 1);
    sort = arena.take<std::byte>(static_cast<int64_t>(kernels::radix_sort_scratch(rows)));
    bytes = arena.used();
  }

  kernels::Entry* room = nullptr;
  void* sort = nullptr;
  size_t bytes = 0;
};

class CudaOps final : public engine::Ops, public CudaDirectOps {
 public:
  CudaOps(CudaDevice& device, ThreadPool& threads)
      : CudaDirectOps(device), device_(device), planner_(threads), minibatch_(device) {}

  [[nodiscard]] engine::Footprint footprint(const engine::Shape& shape) const override {
    const Tiling tiling = choose_tiling(shape, device_.card());
    return {Workspace(shape, tiling, nullptr).bytes, static_cast<size_t>(state_bytes(tiling)),
            tiling.copies_rows() ? round_up(shape.dims, 8) * sizeof(uint16_t) : 0, best_block_rows(shape, tiling),
            SearchArrays::host_bytes(shape, tiling)};
  }

  void begin(const Model& model, const RowBlock& rows) override {
    steps(model).begin(rows);
    launched("choosing the frame");
  }

  void prepare_rows(const Model& model, const Block& block, SurveyCounters* counters, Scatter* scatter) override {
    if (block.rows.rows > 0) steps(model).prepare_rows(block, counters, scatter);
    launched("preparing rows");
  }

  void fingerprint(const RowBlock& rows, uint64_t* sum) override {
    kernels::fingerprint_rows(device_.launch(), rows, sum);
    launched("fingerprinting rows");
  }

  void prepare_centroids(const Model& model, Visit visit) override {
    steps(model).prepare_centroids(visit);
    launched("preparing centroids");
  }

  void assign(const Model& model, const Block& block, Visit visit, const SumLayout& layout, int64_t* sums) override {
    if (block.rows.rows > 0) steps(model).assign(block, visit, layout, sums);
    launched("assigning rows");
  }

  void prepare_and_assign(const Model& model, const Block& block, SurveyCounters* counters) override {
    if (block.rows.rows > 0) steps(model).prepare_and_assign(block, counters);
    launched("assigning rows");
  }

  void sum_by_label(const Model& model, const Block& block, const SumLayout& layout, int64_t* sums) override {
    if (block.rows.rows > 0) steps(model).sum_by_label(block, layout, sums);
    launched("summing rows");
  }

  void list_nearest(const Model& model, const Block& block, int32_t* centroids, double* distances) override {
    steps(model).list_nearest(block, centroids, distances);
    launched("listing the nearest centroids");
  }

  void finalize(const Model& model, const engine::UpdateRule& rule, const int64_t* sums) override {
    steps(model).finalize(rule, sums);
    launched("moving centroids");
  }

  void measure(const Model& model, const Block& block, double* distances, WideSum* inertia, int64_t* counts) override {
    if (block.rows.rows == 0) return;
    kernels::measure(for_a_pass(device_.launch(), block.rows),
                     {block.rows, model.centroids, model.shape.clusters, block.labels, distances, inertia, counts},
                     model.stored_centroids);
    launched("measuring distances");
  }

  void sum_columns(const RowBlock& rows, const SumLayout& layout, int64_t* sums) override {
    if (rows.rows > 0) kernels::sum_entries(device_.launch(), rows, {}, layout, nullptr, sums);
    launched("summing columns");
  }

  void add(int64_t* to, const int64_t* from, int64_t count) override {
    check(kernels::add_words(device_.launch(), to, from, count), "adding sums");
  }

  void gather(const RowBlock& rows, const int32_t* picks, int32_t count, void* out) override {
    if (count > 0) kernels::gather_rows(device_.launch(), rows, picks, count, out);
    launched("gathering rows");
  }

  void widen(const RowBlock& rows, bool unit, double* out, SurveyCounters* counters) override {
    if (rows.rows > 0) kernels::widen_rows(device_.launch(), rows, unit, out, counters);
    launched("converting centroids");
  }

  [[nodiscard]] size_t group_scratch(const RowBlock& rows, int32_t /*clusters*/) const override {
    return GroupScratch(rows.rows, nullptr).bytes;
  }

  void group(const RowBlock& rows, int32_t clusters, const int32_t* labels, int64_t* order, int64_t* offsets,
             void* scratch) override {
    const GroupScratch space(rows.rows, scratch);
    const kernels::Entries sorted = rows.rows > 0
                                        ? kernels::sort_rows(device_.launch(), {rows, nullptr, clusters, labels},
                                                             kernels::RowOrder::by_key, space.room, space.sort)
                                        : kernels::Entries{};
    kernels::write_groups(device_.launch(), rows, clusters, sorted, order, offsets);
    launched("grouping rows");
  }

  [[nodiscard]] size_t greedy_scratch(const RowBlock& rows, const GreedyDraw& draw) const override {
    return kernels::greedy_scratch(rows, draw);
  }

  void seed_greedily(const RowBlock& rows, const GreedyDraw& draw, int32_t* picks, void* scratch) override {
    kernels::seed_greedily(device_.launch(), rows, draw, picks, scratch);
    launched("seeding");
  }

  void for_each(int64_t items, const balance::Step& step) override {
    if (items > 0) kernels::run_balance_step(device_.launch(), items, step);
    launched("keeping the size limit");
  }

  engine::MiniBatchOps& minibatch() override { return minibatch_; }

 private:
  static void launched(const char* doing) { check(cudaGetLastError(), doing); }

  ModelSteps steps(const Model& model) { return {device_, planner_, model}; }

  CudaDevice& device_;
  SearchPlanner planner_;
  CudaMiniBatchOps minibatch_;
};

}  // namespace

std::unique_ptr<engine::Ops> make_ops(CudaDevice& device, ThreadPool& threads) {
  return std::make_unique<CudaOps>(device, threads);
}

}  // namespace flashkmeans::gpu
