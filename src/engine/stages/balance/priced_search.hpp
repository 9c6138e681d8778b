#pragma once

#include <functional>

#include "engine/stages/device_model.hpp"

namespace flashkmeans::balance {
struct Found;
}

namespace flashkmeans::engine {

/// Finds the few clusters with the least distance plus price, as base/balance/listing.hpp describes. It has a model of
/// its own, and takes a block in pieces.
class PricedSearch {
 public:
  using Consumer = std::function<void(const balance::Found&, int32_t rows)>;

  PricedSearch(const Executor& exec, const Task& task, const Layout& layout, const DeviceModel& model);
  static Bytes workspace(const Executor& exec, const Task& task, const Layout& layout);
  static int32_t length(const Task& task);

  /// On the device.
  [[nodiscard]] double* prices() const { return own_.prices; }
  /// Needed whenever the prices or the model's centroids have changed.
  void renew();
  /// Searches `count` rows: the picked ones, or without picks the first.
  void search(const RowBlock& rows, const int32_t* picks, int32_t count, const Consumer& consume);
  /// Gives each row of a prepared block its cheapest cluster.
  void label(const StoredBlock& block);

 private:
  struct Arrays {
    Arrays(Carver& carver, const Executor& exec, const Task& task, const Layout& layout);

    Model model;
    Block block;
    std::byte* lifted_rows;
    double* divisors;
    double* prices;
    int32_t* clusters;
    double* costs;
  };

  const Executor& exec_;
  const Task& task_;
  const double* centroids_;
  Workspace<Arrays> own_;
  bool has_begun_ = false;
  bool is_prepared_ = false;
};

}  // namespace flashkmeans::engine
