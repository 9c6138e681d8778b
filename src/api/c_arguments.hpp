// The structs of the C API as the C++ API takes them. Each class keeps alive what its value points to.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <optional>
#include <string>

#include "flashkmeans/flashkmeans.h"
#include "flashkmeans/kmeans.hpp"

namespace flashkmeans::api {

[[noreturn]] inline void refuse(const std::string& message) { throw Error(ErrorCode::invalid_argument, message); }

template <class T>
T& required(T* pointer, const char* name) {
  if (pointer == nullptr) refuse(std::string(name) + " is null");
  return *pointer;
}

template <class Struct>
size_t size_in(const Struct* given, const char* name) {
  size_t size = 0;
  std::memcpy(&size, &required(given, name), sizeof size);
  if (size <= sizeof size || size % sizeof size != 0 || size > 4096) {
    refuse("the struct_size of " + std::string(name) + " must be its sizeof, not " + std::to_string(size));
  }
  return size;
}

/// Fields that an older caller lacks keep their defaults. Those that only a newer caller has must be unused.
template <class Struct>
Struct read_struct(const Struct* given, const char* name, Struct defaults = {}) {
  const size_t size = size_in(given, name);
  const size_t known = std::min(size, sizeof(Struct));
  const auto* bytes = reinterpret_cast<const unsigned char*>(given);
  if (std::any_of(bytes + known, bytes + size, [](unsigned char byte) { return byte != 0; })) {
    refuse(std::string(name) + " uses fields that flashkmeans " + version() + " does not have");
  }
  std::memcpy(&defaults, given, known);
  return defaults;
}

template <class Struct>
void write_struct(Struct value, size_t size, Struct* out) {
  value.struct_size = size;
  std::memset(out, 0, size);
  std::memcpy(out, &value, std::min(size, sizeof(Struct)));
}

template <class Enum>
Enum enumerator(int32_t value, Enum last, const char* name, int32_t first_value = 0) {
  if (value < first_value || value - first_value > static_cast<int32_t>(last)) {
    refuse(std::string(name) + " is " + std::to_string(value) + ", which is none of its FLASHKMEANS_ constants");
  }
  return static_cast<Enum>(value - first_value);
}

inline DType dtype_of(int32_t type) { return enumerator(type, DType::f64, "type", FLASHKMEANS_U8); }
inline Location location_of(int32_t location) { return enumerator(location, Location::device, "location"); }

inline void check_callback(int code, const char* name) {
  if (code != 0) throw Error(ErrorCode::io, "the " + std::string(name) + " callback returned " + std::to_string(code));
}

class CRows final : public RowSource {
 public:
  CRows(const flashkmeans_rows* given, const char* name) : given_(read_struct(given, name)), name_(name) {
    if (given_.read == nullptr) return;
    if (given_.data != nullptr || given_.problems > 1 || given_.row_offsets != nullptr) {
      refuse(std::string(name) + " has a read callback, so it can have no data and no batch");
    }
  }

  [[nodiscard]] Rows value() const { return given_.read != nullptr ? Rows(*this) : Rows(matrix()); }

  [[nodiscard]] MatrixView matrix() const {
    if (given_.data == nullptr && given_.rows != 0) refuse(std::string(name_) + " has no data");
    if (given_.problems < 0) refuse(std::string(name_) + " has a negative number of problems");
    const int64_t problems = std::max<int64_t>(given_.problems, 1);
    return {.data = given_.data,
            .type = type(),
            .rows = given_.rows,
            .dims = given_.dims,
            .location = location_of(given_.location),
            .row_stride = given_.row_stride,
            .problems = problems,
            .problem_stride = given_.problem_stride,
            .row_offsets = {given_.row_offsets, given_.row_offsets != nullptr ? static_cast<size_t>(problems) + 1 : 0}};
  }

  [[nodiscard]] int64_t rows() const override { return given_.rows; }
  [[nodiscard]] int64_t dims() const override { return given_.dims; }
  [[nodiscard]] DType type() const override { return dtype_of(given_.type); }
  [[nodiscard]] int64_t preferred_rows() const override { return std::max<int64_t>(given_.preferred_rows, 1); }
  void read(int64_t first, int64_t count, void* out) const override {
    check_callback(given_.read(given_.context, first, count, out), "read");
  }

 private:
  flashkmeans_rows given_;
  const char* name_;
};

inline flashkmeans_options default_options() {
  const Options defaults;
  flashkmeans_options options{};
  options.tol = defaults.tol;
  options.max_iter = defaults.max_iter;
  options.n_init = defaults.n_init;
  options.relabel = defaults.relabel ? 1 : 0;
  return options;
}

class COptions {
 public:
  explicit COptions(const flashkmeans_options* given)
      : given_(given != nullptr ? read_struct(given, "options", default_options()) : default_options()) {
    if (given_.weights != nullptr) weights_.emplace(given_.weights, "weights");
  }

  [[nodiscard]] Options value() const {
    Options options{.clusters = given_.clusters,
                    .init = enumerator(given_.init, Init::random, "init"),
                    .start = given_.start != nullptr ? CRows(given_.start, "start").matrix() : MatrixView(),
                    .frozen = given_.frozen,
                    .max_iter = given_.max_iter,
                    .tol = given_.tol,
                    .seed = given_.seed,
                    .n_init = given_.n_init,
                    .metric = enumerator(given_.metric, Metric::dot, "metric"),
                    .empty = enumerator(given_.empty, EmptyClusters::keep, "empty"),
                    .weights = weights_ ? weights_->value() : Rows(),
                    .sample = given_.sample,
                    .relabel = given_.relabel != 0};
    if (given_.on_progress != nullptr) options.on_progress = [this](const Progress& now) { return report(now); };
    return options;
  }

  /// Also gives the plan this call's size limit and prices, in place of the last call's.
  [[nodiscard]] Options value_for(Plan& plan, const flashkmeans_outputs& outputs) const {
    if (given_.price_count < 0 || (given_.prices == nullptr) != (given_.price_count == 0))
      refuse("prices and price_count must be given together");
    plan.set_prices({given_.prices, static_cast<size_t>(given_.price_count)});
    plan.set_size_limit({given_.max_size, given_.balance, location_of(outputs.location), outputs.prices});
    return value();
  }

  [[nodiscard]] Options value_for_quantizer() const {
    if (given_.max_size != 0 || given_.balance != 0 || given_.prices != nullptr)
      refuse("a quantizer's size limit is the balance of flashkmeans_quantizer_training, not that of the options");
    return value();
  }

 private:
  [[nodiscard]] bool report(const Progress& now) const {
    const flashkmeans_progress progress{.struct_size = sizeof progress,
                                        .phase = static_cast<int32_t>(now.phase),
                                        .run = now.run,
                                        .iteration = now.iteration,
                                        .rows_done = now.rows_done,
                                        .rows_total = now.rows_total,
                                        .inertia = now.last.inertia,
                                        .shift = now.last.shift,
                                        .changed = now.last.changed};
    return given_.on_progress(given_.context, &progress) == 0;
  }

  flashkmeans_options given_;
  std::optional<CRows> weights_;
};

inline MiniBatch minibatch_of(const flashkmeans_minibatch* given) {
  if (given == nullptr) return {};
  const flashkmeans_minibatch method = read_struct(given, "method");
  return {method.epochs, static_cast<int>(std::clamp<int64_t>(method.max_iter, -1, INT32_MAX))};
}

class CNearest final : public NearestSink {
 public:
  explicit CNearest(const flashkmeans_outputs& given) : given_(given) {}

  [[nodiscard]] Nearest value() {
    const auto count = static_cast<int>(given_.nearest_count);
    const bool takes_lists =
        given_.nearest != nullptr || given_.nearest_distances != nullptr || given_.write_nearest != nullptr;
    if (count != given_.nearest_count || (count == 0 && takes_lists))
      refuse("nearest_count is " + std::to_string(given_.nearest_count) + ", but lists have 1 to 256 centroids");
    return {.count = count,
            .location = location_of(given_.location),
            .centroids = given_.nearest,
            .distances = given_.nearest_distances,
            .sink = given_.write_nearest != nullptr ? this : nullptr};
  }

  void write(int64_t first, std::span<const int32_t> centroids, std::span<const double> distances) override {
    const int64_t rows = std::ssize(centroids) / given_.nearest_count;
    check_callback(given_.write_nearest(given_.context, first, rows, centroids.data(), distances.data()),
                   "write_nearest");
  }

 private:
  const flashkmeans_outputs& given_;
};

class COutputs final : public RowSink {
 public:
  explicit COutputs(const flashkmeans_outputs* given)
      : given_(given != nullptr ? read_struct(given, "outputs") : flashkmeans_outputs()) {}

  /// Also tells the plan where this call's lists of nearest centroids go, in place of the last call's.
  [[nodiscard]] Outputs value_for(Plan& plan) {
    plan.set_nearest(nearest_.value());
    return {.location = location_of(given_.location),
            .centroids = given_.centroids,
            .counts = given_.counts,
            .labels = given_.labels,
            .distances = given_.distances,
            .order = given_.order,
            .offsets = given_.offsets,
            .sink = given_.write != nullptr ? this : nullptr};
  }

  [[nodiscard]] const flashkmeans_outputs& given() const { return given_; }
  [[nodiscard]] bool wants_distances() const override { return given_.write_distances != 0; }
  void write(int64_t first, std::span<const int32_t> labels, std::span<const double> distances) override {
    const double* given_distances = distances.empty() ? nullptr : distances.data();
    check_callback(given_.write(given_.context, first, std::ssize(labels), labels.data(), given_distances), "write");
  }

 private:
  flashkmeans_outputs given_;
  CNearest nearest_{given_};
};

class CResources final : public Allocator, public Communicator {
 public:
  explicit CResources(const flashkmeans_resources* resources) {
    if (resources == nullptr) return;
    const flashkmeans_resources given = read_struct(resources, "resources");
    if (given.device != nullptr) value_.device = given.device;
    value_.device_memory = given.device_memory;
    value_.host_memory = given.host_memory;
    value_.threads = static_cast<int>(given.threads);
    if (value_.threads != given.threads) refuse("threads is " + std::to_string(given.threads));
    value_.stream = given.stream;
    if (given.allocator != nullptr) {
      allocator_ = read_struct(given.allocator, "allocator");
      if (allocator_.allocate == nullptr || allocator_.deallocate == nullptr) refuse("allocator lacks a callback");
      value_.allocator = this;
    }
    if (given.communicator != nullptr) {
      communicator_ = read_struct(given.communicator, "communicator");
      if (communicator_.sum == nullptr) refuse("communicator lacks its callback");
      if (rank() < 0 || rank() >= size()) refuse("the communicator's rank must be from 0 to its size - 1");
      value_.communicator = this;
      value_.rows_are_local = communicator_.rows_are_local != 0;
    }
  }
  CResources(const CResources&) = delete;
  CResources& operator=(const CResources&) = delete;

  [[nodiscard]] const Resources& value() const { return value_; }

  void* allocate(size_t bytes) override { return allocator_.allocate(allocator_.context, bytes); }
  void deallocate(void* memory, size_t bytes) noexcept override {
    allocator_.deallocate(allocator_.context, memory, bytes);
  }

  [[nodiscard]] int rank() const override { return communicator_.rank; }
  [[nodiscard]] int size() const override { return communicator_.size; }
  [[nodiscard]] bool reaches_device() const override { return communicator_.reaches_device != 0; }
  void sum(std::span<int64_t> values, Location location) override {
    const auto where = static_cast<int32_t>(location);
    check_callback(communicator_.sum(communicator_.context, values.data(), values.size(), where), "sum");
  }

 private:
  Resources value_;
  flashkmeans_allocator allocator_{};
  flashkmeans_communicator communicator_{};
};

}  // namespace flashkmeans::api
