#include "engine/refill.hpp"

#include <algorithm>

#include "base/distance.hpp"
#include "base/trace.hpp"
#include "engine/gather.hpp"
#include "engine/row_returns.hpp"
#include "engine/top_rows.hpp"

namespace flashkmeans::engine {
namespace {

// Bounds the rows that are on the host at once, and the changes to the sums that are on their way.
constexpr int64_t kPatchWords = int64_t{1} << 16;

int64_t patch_words(const Job& job, const SumLayout& layout) {
  return std::clamp(job.problems * layout.problem_words(), layout.cluster_words(),
                    std::max(kPatchWords, layout.cluster_words()));
}

/// Few problems have many empty clusters at once, so the rows are fetched for this many clusters at a time.
int64_t rows_at_once(const Job& job) {
  return job.problems == 1 ? job.clusters : std::max<int64_t>(job.clusters, job.problems);
}

uint64_t hash_of(const int32_t* labels, int64_t first_row, int64_t count) {
  uint64_t hash = 0;
  for (int64_t i = 0; i < count; ++i) hash += RandomStream{mix_bits(labels[i] + 1)}.bits(first_row + i);
  return hash;
}

/// A row that enters or leaves the cluster whose sums start at `word`.
struct Move {
  int64_t word;
  int64_t pick;
  int sign;
};

class Refiller {
 public:
  Refiller(const Context& context, const Job& job, RowStore& store, const SumLayout& layout, int64_t* sums)
      : context_(context), job_(job), store_(store), layout_(layout), sums_(sums) {}

  void run(const DeviceModel& model, std::vector<Refill>& refills, bool hash_labels) {
    const auto empties = find_empties(refills);
    std::vector<TopRows> farthest(job_.problems);
    for (size_t i = 0; i < refills.size(); ++i) farthest[refills[i].problem] = TopRows(std::ssize(empties[i]));
    const auto hashes = rank_rows(model, refills, farthest, hash_labels);
    for (size_t i = 0; i < refills.size(); ++i) {
      const int32_t problem = refills[i].problem;
      const std::vector<RankedRow> rows = farthest[problem].finish(context_.threads, context_.team);
      refills[i].rows_taken = std::ssize(rows);
      refills[i].label_hash = context_.team.sum(static_cast<int64_t>(hashes[problem]));
      if (std::ssize(taken_) + std::ssize(rows) > rows_at_once(job_)) move_rows();
      plan_moves(problem, rows, empties[i]);
    }
    move_rows();
  }

 private:
  std::vector<std::vector<int32_t>> find_empties(const std::vector<Refill>& refills) {
    const int32_t first = refills.front().problem;
    const int32_t problems = refills.back().problem + 1 - first;
    const SumLayout tail{{}, layout_.weights, 0, layout_.clusters};
    const auto words = static_cast<int32_t>(tail.cluster_words());
    const auto packed = context_.memory.take<int64_t>(int64_t{job_.problems} * job_.clusters * words);
    copy_cluster_words(context_.ops, layout_, sums_ + first * layout_.problem_words(), problems, layout_.weight_word(),
                       words, packed.get());
    const auto masses = context_.download(packed.get(), int64_t{problems} * job_.clusters * words);
    std::vector<std::vector<int32_t>> empties(refills.size());
    for (size_t i = 0; i < refills.size(); ++i) {
      const int64_t* own = masses.data() + int64_t{refills[i].problem - first} * job_.clusters * words;
      for (auto cluster = static_cast<int32_t>(job_.options->frozen); cluster < job_.clusters; ++cluster) {
        if (tail.mass(own + cluster * words) == 0) empties[i].push_back(cluster);
      }
    }
    return empties;
  }

  std::vector<uint64_t> rank_rows(const DeviceModel& model, const std::vector<Refill>& refills,
                                  std::vector<TopRows>& farthest, bool hash_labels) {
    std::vector<uint64_t> hashes(job_.problems);
    RowReturns returns(context_, store_.layout().return_rows, [&](const RowResults& piece) {
      job_.split_by_problem(piece.first, piece.first + piece.count, [&](int32_t problem, int64_t first, int64_t end) {
        const int64_t offset = first - piece.first;
        if (hash_labels) hashes[problem] += hash_of(piece.labels + offset, job_.first_row + first, end - first);
        farthest[problem].offer(context_.threads, end - first, [&](int64_t i) {
          const double weight = piece.weight(offset + i);
          const double distance = piece.distances[offset + i];
          return RankedRow{weight > 0 ? distance : 0, job_.first_row + first + i, weight, distance,
                           piece.labels[offset + i]};
        });
      });
    });
    const auto distances = context_.memory.take<double>(store_.layout().block_rows);
    store_.sweep([&](const StoredBlock& block) {
      model.prepare(block);
      if (!block.tracked) context_.ops.assign(model.whole(), block, Visit::first, layout_, nullptr);
      context_.ops.measure(model.whole(), block, distances.get(), nullptr, nullptr);
      const int64_t first = job_.begin(refills.front().problem);
      const int64_t end = job_.problems > 1 ? job_.begin(refills.back().problem + 1) : block.rows.rows;
      returns.send({block.first + first, end - first, block.labels + first, distances.get() + first,
                    job_.weighted ? block.rows.weights + first : nullptr});
    });
    returns.finish();
    return hashes;
  }

  void plan_moves(int32_t problem, const std::vector<RankedRow>& rows, const std::vector<int32_t>& empties) {
    std::vector<int64_t> by_rank(rows.size());
    for (size_t i = 0; i < rows.size(); ++i) by_rank[i] = std::ssize(taken_) + static_cast<int64_t>(i);
    taken_.insert(taken_.end(), rows.begin(), rows.end());
    std::sort(by_rank.begin(), by_rank.end(), [&](int64_t a, int64_t b) { return outranks(taken_[a], taken_[b]); });
    const auto word = [&](int64_t cluster) {
      return problem * layout_.problem_words() + cluster * layout_.cluster_words();
    };
    for (size_t rank = 0; rank < by_rank.size(); ++rank) {
      moves_.push_back({word(empties[rank]), by_rank[rank], 1});
      moves_.push_back({word(taken_[by_rank[rank]].label), by_rank[rank], -1});
    }
  }

  void add_row(const std::byte* stored, double weight, int sign, int64_t* cluster) {
    const int32_t dims = job_.dims();
    row_.resize(dims);
    convert_to_double(stored, job_.rows.type(), dims, row_.data());
    const auto squares = [&](double factor) { return sum_of_squares(dims, [&](int j) { return row_[j] * factor; }); };
    const double divisor = job_.cosine() ? unit_divisor(squares) : 1.0;
    for (int32_t j = 0; j < dims; ++j)
      add_exact(layout_.values, sign * (weight * (row_[j] / divisor)), cluster + j, dims);
    add_exact(layout_.weights, sign * weight, cluster + layout_.weight_word(), 1);
    cluster[layout_.count_word()] += sign;
  }

  void move_rows() {
    if (taken_.empty()) return;
    std::vector<int64_t> picks;
    picks.reserve(taken_.size());
    for (const RankedRow& row : taken_) picks.push_back(row.row);
    const int64_t row_bytes = job_.rows.row_bytes();
    const auto rows = context_.download(
        Gather(context_, job_, store_, std::move(picks), false, rows_at_once(job_)).run(store_).values.get(),
        std::ssize(taken_) * row_bytes);

    std::sort(moves_.begin(), moves_.end(), [](const Move& a, const Move& b) { return a.word < b.word; });
    const int64_t words = layout_.cluster_words();
    const int64_t capacity = patch_words(job_, layout_);
    const auto on_device = context_.memory.take<int64_t>(capacity);
    std::vector<int64_t> patch;
    std::vector<int64_t> places;
    for (auto move = moves_.begin(); move != moves_.end();) {
      places.push_back(move->word);
      patch.resize(patch.size() + words);
      for (; move != moves_.end() && move->word == places.back(); ++move)
        add_row(&rows[move->pick * row_bytes], taken_[move->pick].weight, move->sign, &patch[patch.size() - words]);
      if (move != moves_.end() && std::ssize(patch) + words <= capacity) continue;
      context_.copy_now(on_device.get(), patch.data(), std::ssize(patch));
      for (int64_t i = 0; i < std::ssize(places); ++i)
        context_.ops.add(sums_ + places[i], on_device.get() + i * words, words);
      patch.clear();
      places.clear();
    }
    taken_.clear();
    moves_.clear();
  }

  const Context& context_;
  const Job& job_;
  RowStore& store_;
  const SumLayout& layout_;
  int64_t* sums_;
  std::vector<RankedRow> taken_;
  std::vector<Move> moves_;
  std::vector<double> row_;
};

}  // namespace

void refill(const Context& context, const Job& job, RowStore& store, const DeviceModel& model, const SumLayout& layout,
            int64_t* sums, std::vector<Refill>& refills, bool hash_labels) {
  const TraceRange range("refill");
  Refiller(context, job, store, layout, sums).run(model, refills, hash_labels);
}

Bytes reserve_for_refill(const Context& context, const Job& job, const SumLayout& layout, int64_t return_rows) {
  const int64_t clusters = int64_t{job.problems} * job.clusters;
  const int64_t masses = bytes_for<int64_t>(clusters * (layout.weights.limbs + 1));
  const int64_t patch = bytes_for<int64_t>(patch_words(job, layout));
  Bytes bytes{masses + patch, masses + 2 * patch + rows_at_once(job) * (job.rows.row_bytes() + 128)};
  bytes += Gather::reserve(context, job, rows_at_once(job));
  return bytes += TopRows::reserve(clusters, return_rows);
}

uint64_t hash_assignment(const Context& context, const Job& job, RowStore& store, const DeviceModel& model,
                         double* centroids) {
  uint64_t hash = 0;
  RowReturns returns(context, store.layout().return_rows, [&](const RowResults& piece) {
    hash += hash_of(piece.labels, job.first_row + piece.first, piece.count);
  });
  context.ops.prepare_centroids(model.whole(centroids), Visit::first);
  store.sweep([&](const StoredBlock& block) {
    model.prepare(block);
    context.ops.assign(model.whole(centroids), block, Visit::first, {}, nullptr);
    returns.send({block.first, block.rows.rows, block.labels});
  });
  returns.finish();
  return context.team.sum(static_cast<int64_t>(hash));
}

}  // namespace flashkmeans::engine
