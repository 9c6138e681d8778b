#include "engine/importance.hpp"

#include <algorithm>
#include <cmath>
#include <functional>

#include "base/trace.hpp"
#include "engine/plus_plus.hpp"
#include "engine/scorer.hpp"
#include "engine/top_rows.hpp"

namespace flashkmeans::engine {
namespace {

GreedyDraw rough_draw(const Job& job, const SeedingSizes& sizes) {
  return {sizes.rough_centres, 0, 1, random_for(*job.options, Purpose::rough_centres)};
}

/// The rough centres' cells, as the pilot shows them.
class Cells {
 public:
  Cells(int32_t centres, int64_t rows, const std::vector<RankedRow>& pilot)
      : cells_(centres), rows_(static_cast<double>(rows)) {
    double total = 0;
    for (const RankedRow& row : pilot) {
      cells_[row.label].weight += row.weight;
      ++cells_[row.label].rows;
      total += row.weight;
    }
    const double even_share = total / static_cast<double>(cells_.size());
    for (Cell& cell : cells_) cell.boost = 1 + (cell.weight > 0 ? std::min(even_share / cell.weight, rows_) : 0);
  }

  /// A small far cluster that got a rough centre is near it, so distances do not favour it. This mass does.
  [[nodiscard]] double mass(const RankedRow& row) const {
    const Cell& cell = cells_[row.label];
    return row.weight * cell.boost * (cell.rows == 1 && row.distance == 0 ? rows_ : 1);
  }

 private:
  struct Cell {
    double weight = 0;
    int64_t rows = 0;
    double boost = 1;
  };
  std::vector<Cell> cells_;
  double rows_;
};

RankedRow unranked(const RowResults& piece, int64_t i) {
  return {0, piece.first + i, piece.weight(i), piece.distances[i], piece.labels[i]};
}

double far_mass(const RankedRow& row) { return row.weight * row.distance; }

/// A key that more than `share` of all rows very likely reach, going by the pilot. Rows below it need not be held.
template <class Mass>
double likely_floor(const std::vector<RankedRow>& pilot, double share, RandomStream random, const Mass& mass) {
  std::vector<double> keys;
  keys.reserve(pilot.size());
  for (const RankedRow& row : pilot) {
    if (row.distance > 0) keys.push_back(priority(mass(row), random, row.row));  // Rough centres are not typical.
  }
  const double expected = share * static_cast<double>(pilot.size());
  const auto rank = static_cast<int64_t>(expected + 4 * std::sqrt(expected) + 16);
  if (rank >= std::ssize(keys)) return 0;
  std::nth_element(keys.begin(), keys.begin() + rank, keys.end(), std::greater());
  return keys[rank];
}

struct PrioritySample {
  std::vector<RankedRow> rows;
  double threshold;  ///< The key that a row had to reach.
};

/// `rows` may hold one more than `size`: the row that only just missed.
PrioritySample cut_to_size(std::vector<RankedRow> rows, int64_t size, double floor) {
  if (std::ssize(rows) <= size) return {std::move(rows), floor};
  const auto last = std::max_element(rows.begin(), rows.end(), outranks);
  const double key = last->key;
  rows.erase(last);
  return {std::move(rows), key};
}

struct WeightedPicks {
  std::vector<int64_t> rows;
  std::vector<double> weights;
};

/// The union of two priority samples, each row weighted by the inverse of its chance to be in either.
WeightedPicks unite(ThreadPool& threads, const PrioritySample& by_distance, const PrioritySample& by_weight,
                    const Cells& cells) {
  const std::vector<RankedRow>& far = by_distance.rows;
  const std::vector<RankedRow>& typical = by_weight.rows;
  const auto chance = [](double mass, double threshold) {
    return mass == 0 ? 0.0 : mass >= threshold ? 1.0 : mass / threshold;
  };
  constexpr int64_t kPieceRows = 4096;
  std::vector<WeightedPicks> pieces(std::ssize(typical) / kPieceRows + 1);
  threads.run(std::ssize(pieces), [&](int64_t piece, int /*worker*/) {
    const auto start = [&](const std::vector<RankedRow>& rows, int64_t of_piece) {
      if (of_piece == 0) return rows.begin();
      if (of_piece * kPieceRows >= std::ssize(typical)) return rows.end();
      return std::partition_point(rows.begin(), rows.end(),
                                  [&](const RankedRow& row) { return row.row < typical[of_piece * kPieceRows].row; });
    };
    const auto a_end = start(far, piece + 1);
    const auto b_end = start(typical, piece + 1);
    WeightedPicks own;
    for (auto a = start(far, piece), b = start(typical, piece); a != a_end || b != b_end;) {
      const RankedRow row = b == b_end || (a != a_end && a->row < b->row) ? *a : *b;
      if (a != a_end && a->row == row.row) ++a;
      if (b != b_end && b->row == row.row) ++b;
      const double as_far = chance(far_mass(row), by_distance.threshold);
      const double as_typical = chance(cells.mass(row), by_weight.threshold);
      own.rows.push_back(row.row);
      own.weights.push_back(row.weight / (as_far + as_typical - as_far * as_typical));
    }
    pieces[piece] = std::move(own);
  });
  WeightedPicks picks;
  picks.rows.reserve(far.size() + typical.size());
  picks.weights.reserve(far.size() + typical.size());
  for (WeightedPicks& piece : pieces) {
    picks.rows.insert(picks.rows.end(), piece.rows.begin(), piece.rows.end());
    picks.weights.insert(picks.weights.end(), piece.weights.begin(), piece.weights.end());
    piece = WeightedPicks();
  }
  const double heaviest = *std::max_element(picks.weights.begin(), picks.weights.end());
  for (double& weight : picks.weights) weight /= heaviest;
  return picks;
}

std::vector<RankedRow> score_pilot(const Context& context, const Layout& layout, Scorer& scorer,
                                   const RowBlock& pilot) {
  std::vector<RankedRow> rows;
  rows.reserve(pilot.rows);
  RowReturns returns(context, layout.return_rows, [&](const RowResults& piece) {
    for (int64_t i = 0; i < piece.count; ++i) rows.push_back(unranked(piece, i));
  });
  scorer.score(pilot, 0, false, returns);
  returns.finish();
  return rows;
}

WeightedPicks choose_rows(const Context& context, const Job& job, RowStore& store, GatheredRows pilot) {
  const SeedingSizes sizes(job, job.longest);
  const auto rough = context.memory.take<double>(int64_t{sizes.rough_centres} * job.dims());
  const auto divisors = context.memory.take<double>(job.cosine() ? sizes.pilot_rows : 0);
  pick_greedily(context, job, pilot.rows, rough_draw(job, sizes), job.cosine(), rough.get(), sizes.pilot_rows);
  pilot.rows.divisors = divisors.get();

  Scorer scorer(context, job, store.layout(), std::max(sizes.pilot_rows, store.rows()), sizes.rough_centres);
  scorer.set_centres(rough.get(), sizes.rough_centres);
  std::vector<RankedRow> scored = score_pilot(context, store.layout(), scorer, pilot.rows);
  const Cells cells(sizes.rough_centres, job.longest, scored);
  const auto typical_mass = [&](const RankedRow& row) { return cells.mass(row); };

  const int64_t half = sizes.sample_rows / 2;
  const double share = static_cast<double>(half) / static_cast<double>(job.longest);
  const RandomStream by_distance = random_for(*job.options, Purpose::by_distance);
  const RandomStream by_weight = random_for(*job.options, Purpose::by_weight);
  const double far_floor = likely_floor(scored, share, by_distance.fork(0), far_mass);
  const double typical_floor = likely_floor(scored, share, by_weight.fork(0), typical_mass);
  scored = std::vector<RankedRow>();
  TopRows far(half + 1, far_floor);
  TopRows typical(half + 1, typical_floor);
  RowReturns returns(context, store.layout().return_rows, [&](const RowResults& piece) {
    const auto offer = [&](TopRows& top, RandomStream random, auto mass) {
      top.offer(context.threads, piece.count, [&](int64_t i) {
        RankedRow row = unranked(piece, i);
        row.key = priority(mass(row), random, row.row);
        return row;
      });
    };
    offer(far, by_distance, [](const RankedRow& row) { return far_mass(row); });
    offer(typical, by_weight, typical_mass);
  });
  scorer.set_centres(rough.get(), sizes.rough_centres);
  store.sweep([&](const StoredBlock& block) { scorer.score(block.rows, block.rows.first_row, false, returns); });
  returns.finish();
  const PrioritySample far_rows = cut_to_size(far.finish(context.threads, context.team), half, far_floor);
  return unite(context.threads, far_rows,
               cut_to_size(typical.finish(context.threads, context.team), half, typical_floor), cells);
}

}  // namespace

GatheredRows importance_sample(const Context& context, const Job& job, RowStore& store, GatheredRows pilot) {
  const TraceRange range("sample");
  const int64_t capacity = SeedingSizes(job, job.longest).sample_rows;
  WeightedPicks picks = choose_rows(context, job, store, std::move(pilot));
  GatheredRows sample = Gather(context, job, store, std::move(picks.rows), false, capacity).run(store);
  sample.weights = context.memory.take<double>(capacity);
  context.copy_now(sample.weights.get(), picks.weights.data(), std::ssize(picks.weights));
  sample.rows.weights = sample.weights.get();
  return sample;
}

Bytes reserve_for_importance(const Context& context, const Job& job, const Layout& layout, int64_t rows) {
  const SeedingSizes sizes(job, rows);
  const RowBlock pilot = dense_block(nullptr, job.rows.type(), job.dims(), sizes.pilot_rows);
  const int64_t scored = std::max(sizes.pilot_rows, std::min(rows, job.rows.rows()));
  Bytes scoring = TopRows::reserve(sizes.sample_rows + 2, layout.return_rows);
  scoring.device += Scorer(context, job, layout, scored, sizes.rough_centres).device_bytes();
  Bytes bytes = larger_of(scoring, reserve_for_greedy(context, job, pilot, rough_draw(job, sizes), false));
  bytes.device += bytes_for<double>(int64_t{sizes.rough_centres} * job.dims()) + bytes_for<double>(sizes.pilot_rows);
  return bytes += Gather::reserve(context, job, sizes.pilot_rows);
}

}  // namespace flashkmeans::engine
