#include "io/result/row_sample.hpp"

#include <algorithm>
#include <cstring>

#include "base/random.hpp"
#include "io/element.hpp"

namespace flashkmeans::io {
namespace {

int64_t sample_size(const RowSource& source, int64_t most) {
  constexpr int64_t kValuesForEachRow = 128;
  const int64_t fitting = std::max<int64_t>(most * kValuesForEachRow / source.dims(), 16);
  return std::min({most, fitting, source.rows()});
}

}  // namespace

int64_t RowSample::memory_for(const RowSource& source, int64_t most) {
  constexpr int64_t kBookkeeping = 2 * sizeof(int64_t) + sizeof(int32_t) + 1;
  return sample_size(source, most) * (source.dims() * size_of(source.type()) + kBookkeeping);
}

RowSample::RowSample(const RowSource& source, int64_t most, const std::function<int64_t(int64_t)>& number_of)
    : ForwardingSource(source), row_bytes_(source.dims() * size_of(source.type())) {
  const int64_t count = sample_size(source, most);
  source_rows_.reserve(count);
  numbers_.reserve(count);
  // One row at random from each stretch, so that periodic data cannot line up with the sample.
  for (int64_t index = 0; index < count; ++index) {
    const int64_t begin = index * source.rows() / count;
    const auto length = static_cast<uint64_t>((index + 1) * source.rows() / count - begin);
    source_rows_.push_back(begin + static_cast<int64_t>(RandomStream{}.bits(static_cast<uint64_t>(index)) % length));
    numbers_.push_back(number_of(source_rows_.back()));
  }
  kept_.resize(static_cast<size_t>(count * row_bytes_));
  seen_.resize(numbers_.size());
}

int64_t RowSample::index_from(int64_t row) const { return std::ranges::lower_bound(numbers_, row) - numbers_.begin(); }

void RowSample::read(int64_t first, int64_t count, void* out) const {
  source_.read(first, count, out);
  const std::scoped_lock lock(mutex_);
  for (int64_t index = std::ranges::lower_bound(source_rows_, first) - source_rows_.begin();
       index < std::ssize(source_rows_) && source_rows_[index] < first + count; ++index) {
    if (seen_[index]) continue;
    const auto* row = static_cast<const std::byte*>(out) + (source_rows_[index] - first) * row_bytes_;
    std::memcpy(&kept_[index * row_bytes_], row, static_cast<size_t>(row_bytes_));
    seen_[index] = true;
  }
}

std::vector<double> RowSample::values(int64_t begin, int64_t end) const {
  const std::scoped_lock lock(mutex_);
  for (int64_t index = begin; index < end; ++index) {
    if (!seen_[index]) source_.read(source_rows_[index], 1, &kept_[index * row_bytes_]);
  }
  std::vector<double> values(static_cast<size_t>((end - begin) * dims()));
  std::ignore = convert(element_of(type()), &kept_[begin * row_bytes_], std::ssize(values), DType::f64, values.data());
  return values;
}

}  // namespace flashkmeans::io
