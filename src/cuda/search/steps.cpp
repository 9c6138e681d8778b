#include "cuda/search/steps.hpp"

#include <algorithm>

#include "base/trace.hpp"

namespace flashkmeans::gpu {
namespace {

using engine::Lane;

/// What skipping gains from wider bounds must be worth the pairs that they add. Balls add few.
constexpr float kSweepHeadroom = 1.04F;
constexpr float kBallHeadroom = 1.8F;

/// Codes are scaled so that their columns are about this large. The few beyond `kLargestCode` are clamped.
constexpr double kUsualCode = 42;

void set_scale(kernels::SearchFrame& frame, const engine::Shape& shape, const Tiling& tiling, double scale) {
  const auto of_unit_rows = static_cast<float>(shape.metric == Metric::cosine ? scale * 0x1p-23 : 0);
  frame.scale = scale;
  frame.accumulation =
      kernels::accumulation_error(kernels::padded_dims(shape.dims) / 16,
                                  tiling.format.for_wgmma ? kHopperUnits + kUnitsForTheSquare : kernels::kAnyCardUnits);
  frame.absolute_residual = 1.01F * std::sqrt(static_cast<float>(shape.dims)) * 0x1p-25F + of_unit_rows;
}

void set_codes(kernels::Codes& codes, const SearchLayout& layout, int32_t dims) {
  codes.columns = {layout.method.depth};
  codes.axes.first = codes.columns.first_axis();
  codes.axes.count = codes.columns.axes();
  codes.axes.stride = PrincipalAxes::stride_for(codes.axes.count);
  const double spread = std::max(layout.axes.spread * layout.global_scale, 1.0);
  codes.steps_per_unit = static_cast<float>(kUsualCode * std::sqrt(std::min(codes.axes.count, dims)) / spread);
}

}  // namespace

kernels::SearchArgs SearchSteps::arguments(const SearchLayout& layout) const {
  const SearchArrays& arrays = space_.search;
  const SearchMethod& method = layout.method;
  kernels::SearchArgs args = {rows, {}, arrays.slots, arrays.groups, arrays.projection, {}, tiling.format.for_wgmma};
  args.ceilings = ceilings_;
  args.groups.count = layout.grouping.groups();
  args.groups.cells = layout.grouping.cells();
  args.groups.to_global = static_cast<float>(layout.global_scale / layout.local_scale);
  args.groups.to_local = 1 / args.groups.to_global;
  set_scale(args.groups.frame, model.shape, tiling, layout.local_scale);
  set_scale(args.projection.frame, model.shape, tiling, layout.global_scale);
  args.projection.depth = method.projected_depth();
  args.projection.axes.first = kernels::kLeadingColumns;
  args.projection.axes.count = args.projection.depth - kernels::kLeadingColumns;
  args.projection.axes.stride = layout.axes.stride;
  if (!method.sweeps || method.is_coded()) args.projection.centroids = nullptr;
  args.projection.centres_have_remainders = !method.sweeps;
  if (method.is_coded()) set_codes(args.codes = arrays.codes, layout, rows.dims);
  if (states_.has_bounds()) args.headroom = layout.method.sweeps ? kSweepHeadroom : kBallHeadroom;
  return args;
}

kernels::PackGroupsArgs SearchSteps::packing(const SearchLayout& layout) const {
  const kernels::SearchArgs args = arguments(layout);
  return {model.centroids, rows.dims,  rows.type != DType::f64, space_.twins, args.groups,
          args.projection, args.codes, args.for_wgmma};
}

std::vector<kernels::RowSample> SearchSteps::sample_rows(int32_t centroids) const {
  kernels::sample_rows(device.launch(),
                       {rows, states_, space_.frames.terms, space_.frames.scales, model.centroids, model.shape.clusters,
                        centroids, space_.search.samples, tiling.reads_raw ? space_.frames.centres : nullptr});
  std::vector<kernels::RowSample> samples(kernels::SampleArgs::kRows);
  download(samples.data(), space_.search.samples, std::ssize(samples));
  return samples;
}

std::vector<double> SearchSteps::sample_centroids(int64_t count) const {
  const size_t row_bytes = rows.dims * sizeof(double);
  std::vector<double> sample(count * rows.dims);
  device.copy_rows(sample.data(), row_bytes, model.centroids, model.shape.clusters / count * row_bytes, row_bytes,
                   count, Lane::compute);
  device.synchronize(Lane::compute);
  return sample;
}

void SearchSteps::load_axes(const SearchLayout& layout) const {
  std::vector<double> centre(kernels::padded_dims(rows.dims));
  std::vector<float> floats(centre.size());
  for (int j = 0; j < rows.dims; ++j) {
    const double scaled = layout.axes.centre[j] * layout.global_scale;
    floats[j] = static_cast<float>(scaled);
    centre[j] = rows.type == DType::f64 ? scaled : floats[j];
  }
  const kernels::Projection& projection = space_.search.projection;
  upload(projection.frame.centres, centre);
  upload(projection.frame.float_centres, floats);
  upload(projection.axes.values, layout.axes.values);
  kernels::pack_axes(device.launch(), arguments(layout).projection.axes, rows.dims);
}

void SearchSteps::load_groups(const SearchLayout& layout) const {
  upload(space_.search.groups.first_cells, layout.grouping.first_cells);
  upload(space_.search.groups.members, layout.grouping.members);
}

std::vector<kernels::NearestGroup> SearchSteps::nearest_groups(const SearchLayout& layout) const {
  load_groups(layout);
  kernels::PackGroupsArgs centres = packing(layout);
  centres.groups.tiles = nullptr;
  centres.projection.centroids = centres.codes.centroids = nullptr;
  kernels::pack_groups(device.launch(), centres);
  kernels::project_points(device.launch(), centres);

  const int32_t clusters = model.shape.clusters;
  kernels::SearchArgs args = arguments(layout);
  args.rows = {.values = model.centroids, .type = DType::f64, .dims = rows.dims, .row_stride = rows.dims};
  auto* found = reinterpret_cast<kernels::NearestGroup*>(args.arrays.entries);
  std::vector<kernels::NearestGroup> nearest(clusters);
  for (int32_t first = 0; first < clusters; first += args.arrays.capacity) {
    args.slots = {.first = first, .most = std::min(args.arrays.capacity, clusters - first)};
    kernels::project_rows(device.launch(), args);
    kernels::find_nearest_groups(device.launch(), args, found);
    download(nearest.data() + first, found, args.slots.most);
  }
  return nearest;
}

std::vector<double> SearchSteps::group_centres(const SearchLayout& layout) const {
  std::vector<double> centres(static_cast<size_t>(layout.grouping.groups()) * kernels::padded_dims(rows.dims));
  download(centres.data(), space_.search.groups.frame.centres, std::ssize(centres));
  return centres;
}

void SearchSteps::begin(const SearchLayout& layout) const {
  const kernels::SlotArrays& slots = space_.search.slots;
  const size_t bytes = layout.grouping.groups() * slots.words() * sizeof(uint32_t);
  device.zero(slots.probed, bytes, Lane::compute);
  if (!layout.method.sweeps) device.zero(slots.marked, bytes, Lane::compute);
  kernels::pack_axes(device.launch(), arguments(layout).projection.axes, rows.dims);
  if (layout.method.is_coded()) {
    upload(space_.search.codes.axes.values, layout.code_axes);
    kernels::pack_axes(device.launch(), arguments(layout).codes.axes, rows.dims);
  }
  project_centroids(layout);
}

void SearchSteps::pack_groups(const SearchLayout& layout) const {
  kernels::pack_groups(device.launch(), packing(layout));
}

void SearchSteps::project_centroids(const SearchLayout& layout) const {
  if (layout.method.is_coded()) device.zero(space_.search.codes.residual, sizeof(float), Lane::compute);
  kernels::project_points(device.launch(), packing(layout));
}

void SearchSteps::mark_pairs(const SearchLayout& layout, const kernels::SearchArgs& args) const {
  const kernels::Launch launch = device.launch();
  kernels::project_rows(launch, args);
  if (args.has_probes()) {
    kernels::choose_probes(launch, args, layout.method.probes());
    kernels::score_probes(launch, args, layout.method.probes());
  }
  kernels::set_reaches(launch, args);
  if (!layout.method.sweeps) return kernels::mark_balls(launch, args);
  if (!layout.method.is_coded()) return kernels::sweep_projections(launch, args);
  kernels::encode_rows(launch, args);
  kernels::sweep_codes(launch, args);
}

void SearchSteps::try_method(SearchLayout& layout) const {
  begin(layout);
  kernels::SearchArgs args = arguments(layout);
  const int32_t count = std::min({rows.rows, kTrialRows, args.arrays.capacity});
  args.slots = {.most = count, .stride = rows.rows / count};
  device.zero(space_.search.tally, sizeof(kernels::SearchTally), Lane::compute);
  mark_pairs(layout, args);
  kernels::count_marked(device.launch(), args, space_.search.tally);
  kernels::SearchTally tally = {};
  download(&tally, space_.search.tally, 1);
  layout.method.pairs = static_cast<double>(tally.pairs) / count;
  layout.method.given_up = static_cast<double>(tally.given_up) / count;
}

void SearchSteps::run(const SearchLayout& layout, kernels::FilterArgs& filter) const {
  const TraceRange range("search");
  const SearchArrays& arrays = space_.search;
  kernels::SearchArgs args = arguments(layout);
  device.zero(arrays.left, sizeof(kernels::SkipPlan), Lane::compute);
  const int probes = args.has_probes() ? layout.method.probes() : 0;
  const int32_t at_once = ceil_div(rows.rows, ceil_div(rows.rows, args.arrays.capacity));
  for (int32_t first = 0; first < rows.rows; first += at_once) {
    args.slots = {model.status, filter.skip, filter.list, first, std::min(at_once, rows.rows - first)};
    mark_pairs(layout, args);
    kernels::score_marked(device.launch(), args, std::max(1.0, layout.method.pairs - probes));
    kernels::decide_rows(device.launch(), {args, model.centroids, space_.float_centroids, states_, space_.frames.scales,
                                           filter.out.picks, arrays.left, arrays.left_rows});
  }
  filter.skip = arrays.left;
  filter.list = arrays.left_rows;
}

}  // namespace flashkmeans::gpu
