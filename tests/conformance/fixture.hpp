// Runs problems through the public API on one back end, and compares every bit with the oracle.
#pragma once

#include <gtest/gtest.h>

#include <memory>
#include <string>
#include <vector>

#include "flashkmeans/kmeans.hpp"
#include "support/oracle.hpp"

namespace flashkmeans::test {

/// How the rows reach the library.
enum class Delivery { host, source, device };

struct Backend {
  std::string name;
  Resources resources;
  Delivery delivery = Delivery::host;
  Switch search = Switch::automatic;
};

inline void PrintTo(const Backend& backend, std::ostream* out) { *out << backend.name; }

/// How problems lie in memory. Gaps are filled with bytes that are NaN in every floating-point type.
enum class Layout {
  dense,
  strided,        ///< With gaps between rows and between problems, and starting at an odd element.
  column_slices,  ///< Side by side in one matrix.
  ragged,         ///< With row offsets.
};

/// Problems of one type and width, stored as a caller would hand them over.
class Input final : public RowSource {
 public:
  Input(const std::vector<Problem>& problems, Layout layout, Delivery delivery);

  [[nodiscard]] Rows given() const { return as_source_ ? Rows(*this) : Rows(view_); }

  [[nodiscard]] int64_t rows() const override { return view_.rows; }
  [[nodiscard]] int64_t dims() const override { return view_.dims; }
  [[nodiscard]] DType type() const override { return view_.type; }
  void read(int64_t first, int64_t count, void* out) const override;

 private:
  std::vector<std::byte> bytes_;
  std::vector<int64_t> row_offsets_;
  std::shared_ptr<void> on_device_;
  MatrixView view_;
  bool as_source_;
};

/// Blobs in the given type, started from some of their own rows. The same arguments give the same problem.
Problem make_problem(DType type, int64_t rows, int64_t dims, int64_t clusters, uint64_t seed = 0);
/// Between 0 and 3; a fifth of them are 0.
std::vector<double> make_weights(int64_t rows, uint64_t seed = 0);

class Conformance : public testing::TestWithParam<Backend> {
 protected:
  void SetUp() override;

  /// One for each back end, shared by all tests.
  static Plan& plan();

  /// Checks `assign` with the starting centroids, alone and with lists of the nearest, then `fit`. The problems must
  /// share their options.
  void check(const std::string& what, const std::vector<Problem>& problems, Layout layout = Layout::dense);
  void check(const std::string& what, const Problem& problem) { check(what, std::vector{problem}); }
  void check_on(Plan& own_plan, const std::string& what, const std::vector<Problem>& problems, const Rows& rows);

  /// For runs that the oracle cannot predict. The result must be that of one CPU thread, and be consistent.
  void check_against_cpu(const std::string& what, const std::vector<Problem>& problems, const Options& options,
                         Layout layout = Layout::dense);

 private:
  void report(const std::string& what, const std::vector<Problem>& problems, const std::string& faults);

  int failures_ = 0;
};

}  // namespace flashkmeans::test
