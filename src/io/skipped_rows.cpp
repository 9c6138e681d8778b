#include "io/skipped_rows.hpp"

#include <algorithm>
#include <cstring>
#include <future>

#include "base/portable.hpp"
#include "io/scratch.hpp"

namespace flashkmeans::io {
namespace {

/// A NaN's bits, without the sign, exceed those of infinity.
template <class Bits>
bool holds_nan(const std::byte* row, int64_t dims, Bits infinity) {
  constexpr Bits kMagnitude = static_cast<Bits>(~Bits{0}) >> 1;
  Bits found = 0;
  for (int64_t column = 0; column < dims; ++column) {
    Bits bits = 0;
    std::memcpy(&bits, row + column * int64_t{sizeof(Bits)}, sizeof(Bits));
    found |= (bits & kMagnitude) > infinity ? 1 : 0;
  }
  return found != 0;
}

bool holds_nan(const std::byte* row, int64_t dims, DType type) {
  switch (type) {
    case DType::f16: return holds_nan<uint16_t>(row, dims, 0x7c00);
    case DType::bf16: return holds_nan<uint16_t>(row, dims, 0x7f80);
    case DType::f32: return holds_nan<uint32_t>(row, dims, 0x7f800000);
    default: return holds_nan<uint64_t>(row, dims, uint64_t{0x7ff} << 52);
  }
}

std::vector<int64_t> rows_with_nan(const Matrix& matrix, int64_t first, int64_t end, int64_t step, Buffer& buffer) {
  const DType type = exact_type(matrix.info.element.scalar);
  const int64_t row_bytes = matrix.info.dims * size_of(type);
  std::vector<int64_t> found;
  for (; first < end; first += step) {
    const int64_t rows = std::min(step, end - first);
    read_as(matrix, first, rows, type, buffer.reserve(rows * row_bytes));
    for (int64_t row = 0; row < rows; ++row) {
      if (holds_nan(buffer.data() + row * row_bytes, matrix.info.dims, type)) found.push_back(first + row);
    }
  }
  return found;
}

class KeptRows final : public Matrix {
 public:
  KeptRows(std::shared_ptr<const Matrix> stored, std::shared_ptr<const SkippedRows> skipped)
      : Matrix(stored->info), stored_(std::move(stored)), skipped_(std::move(skipped)) {
    info.rows -= skipped_->count();
  }

  /// Fills `out` with stored rows, closes the gaps, and does the same again with the room that this leaves.
  void read(int64_t first, int64_t count, void* out) const override {
    const int64_t row_bytes = info.dims * info.element.size();
    for (int64_t done = 0; done < count;) {
      const int64_t begin = skipped_->stored_row(first + done);
      const int64_t end = begin + count - done;
      std::byte* room = static_cast<std::byte*>(out) + done * row_bytes;
      stored_->read(begin, end - begin, room);
      std::vector<int64_t> gaps = skipped_->list(begin, end);
      gaps.push_back(end);
      for (int64_t from = begin; const int64_t gap : gaps) {
        std::memmove(static_cast<std::byte*>(out) + done * row_bytes, room + (from - begin) * row_bytes,
                     (gap - from) * row_bytes);
        done += gap - from;
        from = gap + 1;
      }
    }
  }

 private:
  std::shared_ptr<const Matrix> stored_;
  std::shared_ptr<const SkippedRows> skipped_;
};

}  // namespace

SkippedRows::SkippedRows(const Matrix& matrix, const InputOptions& options)
    : rows_(matrix.info.path, options.memory_budget) {
  constexpr int64_t kTurnBytes = 128 << 20;
  constexpr int64_t kMostTurnRows = 1 << 18;
  const MatrixInfo& info = matrix.info;
  const DType type = exact_type(info.element.scalar);
  if (type == DType::u8 || type == DType::i8) return;

  const int64_t row_bytes = info.dims * size_of(type);
  const int64_t allowance = options.memory_budget > 0 ? options.memory_budget / 4 : int64_t{4} << 30;
  const int64_t step = std::clamp<int64_t>(allowance / row_bytes, 1, cached_rows(info, row_bytes));
  const int64_t turn = round_up(std::min(ceil_div(kTurnBytes, row_bytes), kMostTurnRows), step);
  const int64_t thread_bytes = step * row_bytes + info.overhead_bytes + turn * int64_t{sizeof(int64_t)};
  std::vector<Buffer> buffers(std::clamp<int64_t>(allowance / thread_bytes, 1, std::max(options.threads, 1)));
  for (int64_t first = 0; first < info.rows;) {
    options.check_interrupt();
    std::vector<std::future<std::vector<int64_t>>> turns;
    for (; turns.size() < buffers.size() && first < info.rows; first += turn) {
      const auto policy = turns.empty() ? std::launch::deferred : std::launch::async | std::launch::deferred;
      turns.push_back(std::async(policy, rows_with_nan, std::cref(matrix), first, std::min(first + turn, info.rows),
                                 step, std::ref(buffers[turns.size()])));
    }
    for (auto& found : turns) rows_.append_values<int64_t>(found.get());
  }
}

/// How many of the first skipped rows satisfy `holds(stored row, skipped rows before it)`.
template <class Predicate>
int64_t SkippedRows::count_while(Predicate holds) const {
  int64_t low = 0;
  for (int64_t high = count(); low < high;) {
    const int64_t middle = low + (high - low) / 2;
    if (holds(rows_.values<int64_t>(middle, 1).front(), middle)) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

int64_t SkippedRows::stored_row(int64_t kept_row) const {
  return kept_row + count_while([&](int64_t row, int64_t before) { return row - before <= kept_row; });
}

std::vector<int64_t> SkippedRows::list(int64_t first, int64_t end) const {
  const auto below = [this](int64_t limit) { return count_while([&](int64_t row, int64_t) { return row < limit; }); };
  const int64_t before = below(first);
  return rows_.values<int64_t>(before, below(end) - before);
}

std::unique_ptr<Matrix> without_rows(std::shared_ptr<const Matrix> matrix, std::shared_ptr<const SkippedRows> skipped) {
  return std::make_unique<KeptRows>(std::move(matrix), std::move(skipped));
}

}  // namespace flashkmeans::io
