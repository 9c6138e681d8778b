#include "engine/stages/seeding/masses.hpp"

#include <algorithm>
#include <cfloat>
#include <numeric>

#include "base/greedy_seeding.hpp"
#include "base/parallel_for.hpp"

namespace flashkmeans::engine {
namespace {

constexpr int64_t kGroup = 64;
constexpr int64_t kGrain = 8192;

/// At least the exact quotient.
float ceiling_for(double mass, double weight) {
  return static_cast<float>(std::min<double>(mass / weight, FLT_MAX)) * (1 + 0x1p-22F) + FLT_MIN;
}

}  // namespace

Masses::Masses(ThreadPool& threads, int64_t rows, std::vector<double> weights, RowList room)
    : threads_(threads),
      rows_(rows),
      weights_(std::move(weights)),
      groups_(ceil_div(rows, kGroup)),
      masses_(std::make_unique_for_overwrite<double[]>(rows)),
      room_(room),
      offer_room_(std::make_unique_for_overwrite<Offer[]>(rows)) {
  const double heaviest = weight(heaviest_row());
  for (double& own : weights_) own /= heaviest;
  parallel_for(threads_, rows, kGrain, [&](int64_t row) { masses_[row] = weight(row); });
}

int64_t Masses::heap_bytes(int64_t rows) { return 2 * bytes_for<double>(rows) + bytes_for<Offer>(rows) + rows; }

/// `rows_of_part(part, add)` calls `add` with each row. It is run twice, first to count them.
template <class Rows>
void Masses::list_parts(int64_t parts, const Rows& rows_of_part) {
  std::vector<int64_t> starts(parts + 1);
  threads_.run(parts, [&](int64_t part, int /*worker*/) {
    int64_t count = 0;
    rows_of_part(part, [&](int64_t /*row*/) { ++count; });
    starts[part + 1] = count;
  });
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  list_ = {room_.rows, room_.ceilings, starts.back()};
  threads_.run(parts, [&](int64_t part, int /*worker*/) {
    int64_t place = starts[part];
    rows_of_part(part, [&](int64_t row) {
      list_.rows[place] = static_cast<int32_t>(row);
      list_.ceilings[place++] = ceiling_for(masses_[row], weight(row));
    });
  });
  offers_.clear();
}

void Masses::list_all_rows() {
  list_ = {.count = rows_};
  ++full_lists_;
}

void Masses::list_rows_with_mass() {
  list_parts(ceil_div(rows_, kGrain), [&](int64_t part, auto add) {
    for (int64_t row = part * kGrain, end = std::min(rows_, row + kGrain); row < end; ++row) {
      if (masses_[row] > 0) add(row);
    }
  });
}

void Masses::lower(const RowResults& piece) {
  const bool first_centres = full_lists_ == 1 && list_.rows == nullptr;
  parallel_for(threads_, piece.count, kGrain, [&](int64_t i) {
    const int64_t row = list_.rows != nullptr ? list_.rows[piece.first + i] : piece.first + i;
    const double mass = weight(row) * piece.distances[i];
    masses_[row] = first_centres ? mass : std::min(mass, masses_[row]);
  });
}

void Masses::credit(const RowResults& piece, std::vector<double>& gains) {
  const int64_t parts = ceil_div(piece.count, kGrain);
  offers_.resize(offers_.size() + parts);
  const auto latest = std::span(offers_).last(parts);
  threads_.run(parts, [&](int64_t part, int /*worker*/) {
    Offer* const first = &offer_room_[piece.first + part * kGrain];
    Offer* next = first;
    for (int64_t i = part * kGrain, end = std::min(piece.count, i + kGrain); i < end; ++i) {
      const int32_t row = list_.rows[piece.first + i];
      *next = {row, piece.labels[i], weight(row) * piece.distances[i]};
      next += next->mass < masses_[row] ? 1 : 0;
    }
    latest[part] = {first, next};
  });
  for (const std::span<const Offer> offers : latest) {
    for (const Offer& offer : offers) gains[offer.trial] += masses_[offer.row] - offer.mass;
  }
}

void Masses::keep_trials(const std::vector<uint8_t>& is_kept) {
  list_parts(std::ssize(offers_), [&](int64_t part, auto add) {
    for (const Offer& offer : offers_[part]) {
      if (is_kept[offer.trial] != 0) {
        masses_[offer.row] = offer.mass;
      } else {
        add(offer.row);
      }
    }
  });
}

std::vector<int32_t> Masses::draw(int32_t count, RandomStream random) {
  parallel_for(threads_, std::ssize(groups_), kGrain / kGroup, [&](int64_t group) {
    const double* masses = masses_.get() + group * kGroup;
    groups_[group] = std::accumulate(masses, masses + size_of_group(group), 0.0);
  });
  std::partial_sum(groups_.begin(), groups_.end(), groups_.begin());
  const double total = groups_.back();
  std::vector<int32_t> picks(total > 0 ? count : 0);
  const auto last = std::lower_bound(groups_.begin(), groups_.end(), total);
  parallel_for(threads_, std::ssize(picks), kGrain / 16, [&](int64_t share) {
    double target = (static_cast<double>(share) + random.uniform(share)) / count * total;
    const int64_t group = std::upper_bound(groups_.begin(), last, target) - groups_.begin();
    target -= group > 0 ? groups_[group - 1] : 0;
    const double* masses = masses_.get() + group * kGroup;
    picks[share] =
        static_cast<int32_t>(group * kGroup + descend(size_of_group(group), target, [&](int i) { return masses[i]; }));
  });
  picks.erase(std::unique(picks.begin(), picks.end()), picks.end());
  return picks;
}

int32_t Masses::heaviest_row() const {
  return static_cast<int32_t>(std::max_element(weights_.begin(), weights_.end()) - weights_.begin());
}

int Masses::size_of_group(int64_t group) const { return static_cast<int>(std::min(kGroup, rows_ - group * kGroup)); }

}  // namespace flashkmeans::engine
