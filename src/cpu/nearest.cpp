// A row's list is kept exact all the way, and its last distance sets the limit for the scores that follow.
#include "cpu/nearest.hpp"

#include "cpu/sweep.hpp"

namespace flashkmeans::cpu {

void list_nearest(const Kernels& kernels, const LabelJob& job, int count, int32_t* centroids, double* distances) {
  const int dims = job.rows->dims;
  const Bound bound = *job.filter.bound;
  kernels.pack(job);
  std::array<float, kMaxLabelRows> limits;
  std::array<float, kMaxLabelRows> lengths;
  std::array<double, kMaxLabelRows> to_centre;
  limits.fill(-HUGE_VALF);
  for (int index = 0; index < job.count; ++index) {
    kernels.load_row(*job.rows, job.problem, job.first + index, job.row);
    to_centre[index] = kernels.squared_distance(job.row, job.filter.centre, dims);
    limits[index] = HUGE_VALF;
    lengths[index] = packed_length(kernels, job.tiles, dims, index);
    if (!(lengths[index] <= kLongestRow)) clear_packed_row(kernels, job.tiles, dims, index);
  }
  std::fill_n(distances, int64_t{job.count} * count, HUGE_VAL);

  int loaded = job.count - 1;
  sweep_tiles(kernels, job.tiles, job.count, job.filter, dims, limits.data(), [&](int index, int32_t cluster) {
    if (std::exchange(loaded, index) != index) kernels.load_row(*job.rows, job.problem, job.first + index, job.row);
    const double distance = kernels.squared_distance(job.row, job.filter.centroids + int64_t{cluster} * dims, dims);
    double* least = distances + int64_t{index} * count;
    int32_t* nearest = centroids + int64_t{index} * count;
    if (distance >= least[count - 1]) return;
    const auto place = std::upper_bound(least, least + count, distance) - least;
    std::shift_right(least + place, least + count, 1);
    std::shift_right(nearest + place, nearest + count, 1);
    least[place] = distance;
    nearest[place] = cluster;
    limits[index] = bound.limit(least[count - 1], to_centre[index], lengths[index]);
  });
  for (int index = 0; index < job.count; ++index) job.labels[index] = centroids[int64_t{index} * count];
}

}  // namespace flashkmeans::cpu
