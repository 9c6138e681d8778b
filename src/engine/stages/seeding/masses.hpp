#pragma once

#include <memory>
#include <span>
#include <vector>

#include "base/random.hpp"
#include "engine/rows/result_downloads.hpp"

namespace flashkmeans::engine {

/// Rows that new centres may take mass from, in ascending order. Without its arrays, all rows.
struct RowList {
  int32_t* rows = nullptr;
  float* ceilings = nullptr;  ///< A centre that is at least this far, squared, takes none.
  int64_t count = 0;
};

/// Each row's weight times its squared distance to the nearest centre so far. Before there is one, its weight.
/// The results that it takes are numbered by their places in its list.
class Masses {
 public:
  /// `room` can list all rows. `weights` is empty if they are all 1.
  Masses(ThreadPool& threads, int64_t rows, std::vector<double> weights, RowList room);
  static int64_t heap_bytes(int64_t rows);

  [[nodiscard]] const RowList& list() const { return list_; }
  void list_all_rows();
  /// Once there is a centre.
  void list_rows_with_mass();

  /// Takes the distances to new centres. Each set of those needs a list of its own.
  void lower(const RowResults& piece);
  /// Adds to each trial the mass that it would take from the rows nearest to it. It needs the rows with mass, in order.
  void credit(const RowResults& piece, std::vector<double>& gains);
  /// Follows `credit`. The trials that are kept take that mass. It lists the rows that the others were credited with,
  /// since no other row is nearer to any trial than to its centre.
  void keep_trials(const std::vector<uint8_t>& is_kept);

  /// One row from each of `count` equal shares of the total mass, without repeats. Empty if no mass is left.
  std::vector<int32_t> draw(int32_t count, RandomStream random);
  [[nodiscard]] int32_t heaviest_row() const;

 private:
  /// The mass that a row would have if its nearest trial were kept.
  struct Offer {
    int32_t row;
    int32_t trial;
    double mass;
  };

  template <class Rows>
  void list_parts(int64_t parts, const Rows& rows_of_part);
  [[nodiscard]] int size_of_group(int64_t group) const;
  [[nodiscard]] double weight(int64_t row) const { return weights_.empty() ? 1 : weights_[row]; }

  ThreadPool& threads_;
  int64_t rows_;
  std::vector<double> weights_;
  std::vector<double> groups_;
  std::unique_ptr<double[]> masses_;
  RowList room_;
  RowList list_;
  int64_t full_lists_ = 0;
  std::unique_ptr<Offer[]> offer_room_;
  std::vector<std::span<const Offer>> offers_;
};

}  // namespace flashkmeans::engine
