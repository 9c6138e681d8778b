#include "quantize/model.hpp"

#include <algorithm>
#include <numeric>

#include "base/quantize/searches.hpp"
#include "base/random.hpp"

namespace flashkmeans::quantize {
namespace {

constexpr const char* kBalanceHasNoBeam = "balanced codes are chosen level by level, so they take no beam";

using std::to_string;

constexpr int64_t kMaxSide = 65536;  // Dimensions, codebooks and clusters alike.
constexpr int64_t kMaxCoarseClusters = 1 << 24;

void require_range(const char* name, int64_t value, int64_t most) {
  require(value >= 1 && value <= most,
          std::string(name) + " is " + to_string(value) + ", but a quantizer needs 1 to " + to_string(most));
}

void require_valid(std::span<const double> values, int64_t width, const std::string& noun) {
  const auto bad = std::ranges::find_if_not(values, is_valid_value);
  if (bad == values.end()) return;
  throw Error(ErrorCode::invalid_data, noun + " " + to_string((bad - values.begin()) / width) +
                                           " holds a value that is NaN, infinite or too large");
}

/// Tries it on one vector, which costs far less than multiplying it with itself. Rounding to float32 passes.
bool is_orthogonal(std::span<const double> matrix, int64_t dims) {
  const auto probe = [](int64_t i) { return RandomStream{}.uniform(i) - 0.5; };
  std::vector<double> turned(dims);
  for (int64_t i = 0; i < dims * dims; ++i) turned[i % dims] += probe(i / dims) * matrix[i];
  for (int64_t i = 0; i < dims; ++i) {
    if (!(fabs(std::inner_product(turned.begin(), turned.end(), &matrix[i * dims], 0.0) - probe(i)) < 1e-3))
      return false;
  }
  return true;
}

}  // namespace

void require(bool condition, const std::string& message) {
  if (!condition) throw Error(ErrorCode::invalid_argument, message);
}

Model::Model(const QuantizerShape& given) : shape(given) {
  require(shape.kind == QuantizerKind::product || is_residual(), "unknown kind of quantizer");
  require_range("dims", shape.dims, kMaxSide);
  require_range("codebooks", shape.codebooks, kMaxSide);
  require_range("clusters", shape.clusters, kMaxSide);
  require(shape.codebooks * shape.clusters <= INT32_MAX, "a quantizer has fewer than 2^31 centroids in all");
  require(is_residual() || shape.dims % shape.codebooks == 0,
          to_string(shape.dims) + " columns cannot be cut into " + to_string(shape.codebooks) + " equal slices");
  sizes.assign(books(), static_cast<int32_t>(shape.clusters));
}

void Model::set_sizes(std::span<const int64_t> given) {
  require(std::ssize(given) == books(),
          "there are " + to_string(given.size()) + " sizes for " + to_string(books()) + " codebooks");
  for (const int64_t size : given) {
    require_range("the size of a codebook", size, shape.clusters);
    require(is_residual() || size == shape.clusters, "only a residual quantizer's codebooks can differ in size");
  }
  Model sized(shape);
  sized.sizes.assign(given.begin(), given.end());
  sized.set_beam(beam);
  sizes = std::move(sized.sizes);
  centroids.clear();
}

void Model::set_balance(const CodeBalance& given) {
  require(given.ratio == 0 || (given.ratio >= 1 && std::isfinite(given.ratio)),
          "balance must be finite and at least 1");
  require(given.rows >= 0, "the rows of a balance must not be negative");
  require(given.ratio == 0 || beam == 1, kBalanceHasNoBeam);
  balance = given;
}

void Model::set_beam(int given) {
  require(given == 1 || balance.ratio == 0, kBalanceHasNoBeam);
  require_range("the beam", given, kMaxBeam);
  require(given == 1 || is_residual(), "a beam is for residual quantizers; a product quantizer's codes are the best");
  int64_t codewords = 0;
  for (const int32_t size : sizes) codewords += round_up(size, kBeamPadding);
  require(given == 1 || codewords <= kMaxBeamCodewords,
          "a beam search takes at most 65,536 centroids in all, with each codebook's rounded up to a multiple of 32; "
          "these are " +
              to_string(codewords));
  beam = given;
}

void Model::set_centroids(std::span<const double> given) {
  require(std::ssize(given) == values(),
          "the codebooks hold " + to_string(values()) + " values, not " + to_string(given.size()));
  require_valid(given, width(), "centroid");
  centroids = std::vector(given.begin(), given.end());
}

void Model::set_rotation(std::span<const double> given) {
  require(given.empty() || std::ssize(given) == shape.dims * dims(),
          "a rotation holds " + to_string(shape.dims * dims()) + " values, not " + to_string(given.size()));
  if (!given.empty() && !is_orthogonal(given, dims()))
    throw Error(ErrorCode::invalid_data, "the rotation is not an orthogonal matrix");
  rotation = std::vector(given.begin(), given.end());
}

void Model::set_coarse(std::span<const double> given) {
  require(given.size() % dims() == 0,
          to_string(given.size()) + " values are no coarse centroids of " + to_string(dims()) + " columns");
  require(std::ssize(given) / dims() <= kMaxCoarseClusters, "there can be at most 2^24 coarse centroids");
  require_valid(given, dims(), "coarse centroid");
  coarse = std::make_shared<std::vector<double>>(given.begin(), given.end());
}

std::vector<int32_t> Model::starts(int32_t padding) const {
  std::vector<int32_t> totals = {0};
  for (const int32_t size : sizes) totals.push_back(totals.back() + round_up(size, padding));
  return totals;
}

double largest_magnitude(std::span<const double> values) {
  double largest = 0;
  for (const double value : values) largest = std::max(largest, fabs(value));
  return largest;
}

}  // namespace flashkmeans::quantize
