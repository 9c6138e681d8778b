#include "io/compressed_matrix.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/portable.hpp"
#include "io/formats/spill.hpp"
#include "io/text.hpp"

namespace flashkmeans::io {
namespace {

class SparseMatrix : public Matrix {
 protected:
  static constexpr int64_t kStepEntries = 1 << 18;

  SparseMatrix(MatrixInfo description, CompressedArrays arrays, Order order)
      : Matrix(std::move(description)),
        arrays_(std::move(arrays)),
        lines_(order == Order::row_major ? info.rows : info.dims),
        line_length_(order == Order::row_major ? info.dims : info.rows),
        type_(exact_type(arrays_.values->info.element.scalar)) {
    info.element = element_of(type_);
    info.layout = order == Order::row_major ? "sparse by rows" : "sparse by columns";
    for (const auto& array : {arrays_.starts, arrays_.indices, arrays_.values}) info.depend_on(array->info);
    if (arrays_.starts->info.rows != lines_ + 1 || arrays_.indices->info.rows != entries()) {
      refuse_damage("the lengths of its arrays do not fit its shape");
    }
    if (whole_numbers(*arrays_.starts, 0, 1)[0] != 0 || whole_numbers(*arrays_.starts, lines_, 1)[0] != entries()) {
      refuse_damage("its indptr does not span its entries");
    }
  }

  [[nodiscard]] int64_t entries() const { return arrays_.values->info.rows; }
  [[nodiscard]] int64_t lines() const { return lines_; }

  /// Calls `visit(line, index, value)` for the entries of some rows of a CSR matrix, or columns of a CSC one.
  template <class Visitor>
  void for_each_entry(int64_t first, int64_t count, Visitor visit) const {
    const std::vector<int64_t> starts = whole_numbers(*arrays_.starts, first, count + 1);
    if (!std::ranges::is_sorted(starts) || starts.front() < 0 || starts.back() > entries()) {
      refuse_damage("its indptr does not ascend");
    }
    std::vector<std::byte> values;
    for (int64_t at = starts.front(), line = 0; at < starts.back();) {
      const int64_t step = std::min(kStepEntries, starts.back() - at);
      values.resize(step * size_of(type_));
      read_as(*arrays_.values, at, step, type_, values.data());
      const std::byte* value = values.data();
      for (const int64_t index : whole_numbers(*arrays_.indices, at, step)) {
        while (starts[line + 1] <= at) ++line;
        if (index < 0 || index >= line_length_) refuse_damage(concat("entry ", at, " lies outside its shape"));
        visit(first + line, index, value);
        value += size_of(type_);
        ++at;
      }
    }
  }

  /// Rows from `first` on.
  struct Block {
    std::byte* values = nullptr;
    int64_t first = 0;
  };

  [[nodiscard]] Block zeros(int64_t first, int64_t count, void* out) const {
    std::memset(out, 0, count * info.dims * size_of(type_));
    return {static_cast<std::byte*>(out), first};
  }

  void put(const Block& block, int64_t row, int64_t column, const std::byte* value) const {
    const int size = size_of(type_);
    std::byte* cell = block.values + ((row - block.first) * info.dims + column) * size;
    if (std::any_of(cell, cell + size, [](std::byte part) { return part != std::byte{0}; })) {
      refuse(info.path, "row ", row, " of ", info.dataset, " has column ", column,
             " twice; call sum_duplicates() on the matrix before it is saved");
    }
    std::memcpy(cell, value, size);
  }

 private:
  [[noreturn]] void refuse_damage(std::string_view fault) const {
    refuse(info.path, "the sparse matrix ", info.dataset, " is damaged: ", fault);
  }

  /// Whatever their stored type. What is no index becomes -1.
  static std::vector<int64_t> whole_numbers(const Matrix& array, int64_t first, int64_t count) {
    std::vector<int64_t> numbers(count);
    read_as(array, first, count, DType::f64, numbers.data());
    for (int64_t& number : numbers) {
      const auto value = std::bit_cast<double>(number);
      number = value >= 0 && value <= 0x1p53 ? static_cast<int64_t>(value) : -1;
    }
    return numbers;
  }

  CompressedArrays arrays_;
  int64_t lines_;
  int64_t line_length_;
  DType type_;
};

class SparseByRows final : public SparseMatrix {
 public:
  SparseByRows(MatrixInfo description, CompressedArrays arrays)
      : SparseMatrix(std::move(description), std::move(arrays), Order::row_major) {
    // A read should span some compressed chunks of entries, since it decodes those at its ends in vain.
    constexpr int64_t kLongRead = 64 << 20;
    const int64_t rows_in_chunks = 2 * info.preferred_rows / std::max<int64_t>(entries() / info.rows, 1);
    info.preferred_rows = std::clamp<int64_t>(rows_in_chunks, 1, kLongRead / (info.dims * info.element.size()));
    info.overhead_bytes += std::min(kStepEntries, entries() + info.rows) * 3 * int64_t{sizeof(int64_t)};
  }

  void read(int64_t first, int64_t count, void* out) const override {
    const Block block = zeros(first, count, out);
    for (int64_t done = 0; done < count; done += kStepEntries) {
      for_each_entry(first + done, std::min(kStepEntries, count - done),
                     [&](int64_t row, int64_t column, const std::byte* value) { put(block, row, column, value); });
    }
  }
};

/// Sorts as many entries at a time as memory allows. A read takes its rows from each sorted run.
class SparseByColumns final : public SparseMatrix {
 public:
  SparseByColumns(MatrixInfo description, CompressedArrays arrays, const InputOptions& options)
      : SparseMatrix(std::move(description), std::move(arrays), Order::column_major),
        spill_(info.path, options.memory_budget) {
    constexpr int64_t kLeastRunBytes = 4 << 20;
    constexpr int64_t kMostRunBytes = 256 << 20;
    const int64_t run_bytes = options.memory_budget > 0
                                  ? std::clamp(options.memory_budget / 2, kLeastRunBytes, kMostRunBytes)
                                  : kMostRunBytes;
    const int64_t run_entries = std::min(run_bytes / int64_t{sizeof(Entry)}, entries());
    std::vector<Entry> run;
    run.reserve(run_entries);
    for_each_entry(0, lines(), [&](int64_t column, int64_t row, const std::byte* value) {
      run.push_back({row * kMaxDims + column, {}});
      std::memcpy(run.back().value.data(), value, info.element.size());
      if (std::ssize(run) < run_entries) return;
      options.check_interrupt();
      store(run);
    });
    store(run);
    info.preferred_rows = 1;
    info.overhead_bytes = kBlockEntries * int64_t{sizeof(Entry)};
  }

  void read(int64_t first, int64_t count, void* out) const override {
    const Block block = zeros(first, count, out);
    for (const Run& run : runs_) {
      for (auto last = std::ranges::lower_bound(run.last_rows, first); last != run.last_rows.end(); ++last) {
        const int64_t begin = run.begin + (last - run.last_rows.begin()) * kBlockEntries;
        for (const Entry& entry : spill_.values<Entry>(begin, std::min(kBlockEntries, run.end - begin))) {
          const int64_t row = entry.cell / kMaxDims;
          if (row >= first && row < first + count) put(block, row, entry.cell % kMaxDims, entry.value.data());
        }
        if (*last >= first + count) break;
      }
    }
  }

 private:
  static constexpr int64_t kBlockEntries = 2048;

  struct Entry {
    int64_t cell = 0;
    std::array<std::byte, sizeof(double)> value;
  };
  struct Run {
    int64_t begin = 0;  ///< Among the spilled entries.
    int64_t end = 0;
    std::vector<int64_t> last_rows;  ///< Of each block.
  };

  void store(std::vector<Entry>& sorted) {
    std::ranges::sort(sorted, {}, &Entry::cell);
    const int64_t begin = runs_.empty() ? 0 : runs_.back().end;
    Run& run = runs_.emplace_back(Run{begin, begin + std::ssize(sorted), {}});
    for (int64_t at = 0; at < std::ssize(sorted); at += kBlockEntries) {
      run.last_rows.push_back(sorted[std::min(at + kBlockEntries, std::ssize(sorted)) - 1].cell / kMaxDims);
    }
    spill_.append_values<Entry>(sorted);
    sorted.clear();
  }

  Spill spill_;
  std::vector<Run> runs_;
};

}  // namespace

std::unique_ptr<Matrix> compressed_matrix(MatrixInfo info, CompressedArrays arrays, Order order,
                                          const InputOptions& options) {
  if (order == Order::row_major) return std::make_unique<SparseByRows>(std::move(info), std::move(arrays));
  return std::make_unique<SparseByColumns>(std::move(info), std::move(arrays), options);
}

}  // namespace flashkmeans::io
