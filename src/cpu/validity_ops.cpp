#include "cpu/validity_ops.hpp"

#include "base/element.hpp"
#include "cpu/parallel.hpp"

namespace flashkmeans::cpu {
namespace {

bool is_valid_row(const RowBlock& rows, int32_t problem, int32_t row) {
  return with_element(rows.type, [&]<class T>(T) {
    const T* values = rows.row<T>(problem, row);
    return std::all_of(values, values + rows.dims, [](T value) { return is_valid_value(to_double(value)); });
  });
}

class CpuValidityOps final : public engine::ValidityOps {
 public:
  explicit CpuValidityOps(ThreadPool& pool) : pool_(pool) {}

  void find_spoiled(const RowBlock& rows, int32_t* spoiled) override {
    for_each_piece(pool_, pool_.size(), rows, [&](int32_t problem, int32_t first, int32_t end, int64_t /*slot*/) {
      for (int32_t row = first; row < end; ++row) {
        if (!is_valid_row(rows, problem, row)) raise_atomically(spoiled[problem], 1);
      }
    });
  }

  void strike_labels(const engine::Block& block, size_t /*state_per_row*/, const int32_t* spoiled) override {
    for_each_piece(pool_, pool_.size(), block.rows, [&](int32_t problem, int32_t first, int32_t end, int64_t /*slot*/) {
      for (int32_t row = first; row < end; ++row) {
        if (spoiled[problem] != 0 || !is_valid_row(block.rows, problem, row)) block.labels[row] = -1;
      }
    });
  }

  void strike_centroids(const engine::Model& model, const int32_t* spoiled) override {
    const int64_t values = int64_t{model.shape.clusters} * model.shape.dims;
    for (int32_t problem = 0; problem < model.shape.problems; ++problem) {
      if (spoiled[problem] != 0) std::fill_n(model.centroids + problem * values, values, NAN);
    }
  }

 private:
  ThreadPool& pool_;
};

}  // namespace

std::unique_ptr<engine::ValidityOps> make_validity_ops(ThreadPool& pool) {
  return std::make_unique<CpuValidityOps>(pool);
}

}  // namespace flashkmeans::cpu
