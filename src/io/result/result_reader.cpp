#include "io/result/result_reader.hpp"

#include <algorithm>

#include "io/result/archive.hpp"
#include "io/result/distance_tally.hpp"
#include "io/text.hpp"

namespace flashkmeans::io {

ResultReader::ResultReader(const std::string& path)
    : archive_(std::make_unique<ArchiveReader>(path, FileKind::result)),
      record_(read_record(*archive_)),
      counts_(archive_->all<int64_t>("counts")) {
  const Shape centroids = archive_->shape("centroids", 2);
  record_.settings.clusters = centroids[0];
  record_.dims = centroids[1];
  if (record_.settings.no_labels) {
    counts_.clear();
    record_.profile = {};
  } else {
    record_.rows = archive_->shape("labels", 1)[0];
  }

  int64_t uncounted = record_.skipped_rows < 0 ? -1 : record_.rows - record_.skipped_rows;
  for (const int64_t count : counts_) uncounted = count < 0 || uncounted < 0 ? -1 : uncounted - count;
  if (record_.rows <= 0 || std::ranges::min(centroids) == 0 ||
      (has_labels() && (std::ssize(counts_) != centroids[0] || uncounted != 0))) {
    refuse(path, "the result is damaged: its centroids, labels and counts do not fit together");
  }
  if (archive_->has("nearest")) {
    const Shape nearest = archive_->shape("nearest", 2);
    record_.nearest = nearest[1];
    if (nearest[0] != record_.rows || nearest[1] > centroids[0] || nearest != archive_->shape("nearest_distances", 2))
      refuse(path, "the result is damaged: its nearest centroids do not fit its labels");
  }
  if (archive_->has("prices") && archive_->shape("prices", 1)[0] != centroids[0])
    refuse(path, "the result is damaged: its prices do not fit its centroids");
  if (!record_.columns.empty() && std::ssize(record_.columns) != record_.dims) {
    refuse(path, "the result is damaged: its column names do not fit its centroids");
  }
  const Profile& profile = record_.profile;
  const auto is_known = [&](int64_t cluster) { return cluster >= 0 && cluster < std::ssize(profile.mean_distances); };
  if ((!profile.mean_distances.empty() && profile.mean_distances.size() != counts_.size()) ||
      std::ssize(profile.listed) > DistanceTally::kMostListed ||
      !std::ranges::all_of(profile.listed, is_known, &ListedCluster::cluster)) {
    refuse(path, "the result is damaged: its profile does not fit its centroids");
  }
}

ResultReader::~ResultReader() = default;

bool ResultReader::has_distances() const { return has_labels() && archive_->has("distances"); }

std::vector<double> ResultReader::prices() const { return archive_->all<double>("prices"); }

void ResultReader::read_centroids(int64_t first, std::span<double> out) const {
  archive_->read("centroids", first, out);
}

void ResultReader::read_labels(int64_t first, std::span<int32_t> out) const { archive_->read("labels", first, out); }

void ResultReader::read_distances(int64_t first, std::span<double> out) const {
  archive_->read("distances", first, out);
}

void ResultReader::read_nearest(int64_t first, std::span<int32_t> out) const { archive_->read("nearest", first, out); }

void ResultReader::read_nearest_distances(int64_t first, std::span<double> out) const {
  archive_->read("nearest_distances", first, out);
}

Profile ResultReader::profile() const {
  if (!record_.profile.mean_distances.empty() || !has_distances()) return record_.profile;
  constexpr int64_t kBlockRows = 1 << 18;
  DistanceTally tally(std::ssize(counts_));
  for (int64_t first = 0; first < record_.rows; first += kBlockRows) {
    std::vector<int32_t> labels(std::min(kBlockRows, record_.rows - first));
    std::vector<double> distances(labels.size());
    read_labels(first, labels);
    read_distances(first, distances);
    tally.add(first, labels, distances);
  }
  return tally.profile(counts_);
}

ResultReader::Preview ResultReader::preview() const {
  Preview preview = {archive_->all<double>("preview/rows", 2), archive_->all<int32_t>("preview/labels"),
                     archive_->all<int64_t>("preview/row_numbers")};
  const auto is_cluster = [&](int32_t label) { return label >= 0 && label < std::ssize(counts_); };
  if (std::ssize(preview.rows) != std::ssize(preview.labels) * record_.dims ||
      preview.row_numbers.size() != preview.labels.size() || !std::ranges::all_of(preview.labels, is_cluster)) {
    refuse(archive_->path(), "the result is damaged: its preview does not fit its centroids");
  }
  return preview;
}

}  // namespace flashkmeans::io
