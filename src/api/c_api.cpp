#include <cstdio>
#include <exception>
#include <new>

#include "api/c_arguments.hpp"
#include "flashkmeans/flashkmeans.h"
#include "flashkmeans/quantizers.hpp"

using namespace flashkmeans;
using namespace flashkmeans::api;

struct flashkmeans_plan {
  explicit flashkmeans_plan(const flashkmeans_resources* given) : resources(given), plan(resources.value()) {}

  CResources resources;
  Plan plan;
  const Result* result = nullptr;  ///< Of the latest call, if it succeeded.
};

struct flashkmeans_quantizer {
  flashkmeans_quantizer(const QuantizerShape& shape, const flashkmeans_resources* given)
      : resources(given), quantizer(shape, resources.value()) {}

  CResources resources;
  Quantizer quantizer;
};

namespace {

static_assert(FLASHKMEANS_INVALID_ARGUMENT == static_cast<int>(ErrorCode::invalid_argument) &&
              FLASHKMEANS_PEER_FAILED == static_cast<int>(ErrorCode::peer_failed));

// A fixed buffer, so that reporting a failure cannot fail.
thread_local char last_error[1024];

flashkmeans_status fail(flashkmeans_status status, const char* message) noexcept {
  std::snprintf(last_error, sizeof last_error, "%s", message);
  return status;
}

template <class Body>
flashkmeans_status translate(const Body& body) noexcept {
  try {
    body();
    return FLASHKMEANS_OK;
  } catch (const Error& error) {
    return fail(static_cast<flashkmeans_status>(error.code()), error.what());
  } catch (const std::bad_alloc&) {
    return fail(FLASHKMEANS_OUT_OF_MEMORY, "out of host memory");
  } catch (const std::exception& error) {
    return fail(FLASHKMEANS_INTERNAL_ERROR, error.what());
  } catch (...) {
    return fail(FLASHKMEANS_INTERNAL_ERROR, "a callback threw an exception");
  }
}

template <class T>
const T& element(const std::vector<T>& values, int64_t index, const char* name) {
  if (index < 0 || index >= std::ssize(values)) {
    refuse("there is no " + std::string(name) + " " + std::to_string(index) + " among " +
           std::to_string(values.size()));
  }
  return values[index];
}

const Summary& summary_of(const flashkmeans_plan* plan, int64_t problem) {
  const Result* result = required(plan, "plan").result;
  if (result == nullptr) refuse("the plan has no result: it has not run, or its latest call failed");
  return element(result->problems, problem, "problem");
}

template <class Handle>
auto& quantizer_of(Handle* handle) {
  return required(handle, "quantizer").quantizer;
}

template <class T>
std::span<const T> span_of(const T* values, size_t count, const char* name) {
  return {count > 0 ? &required(values, name) : nullptr, count};
}

}  // namespace

const char* flashkmeans_version() { return version(); }

int flashkmeans_gpu_count() {
  int count = 0;
  translate([&] { count = static_cast<int>(list_gpus().size()); });
  return count;
}

const char* flashkmeans_last_error() { return last_error; }

void flashkmeans_options_init(flashkmeans_options* options, size_t struct_size) {
  if (options != nullptr) write_struct(default_options(), struct_size, options);
}

flashkmeans_status flashkmeans_plan_create(const flashkmeans_resources* resources, flashkmeans_plan** plan) {
  return translate([&] {
    required(plan, "plan") = nullptr;
    *plan = new flashkmeans_plan(resources);
  });
}

void flashkmeans_plan_destroy(flashkmeans_plan* plan) { delete plan; }

flashkmeans_status flashkmeans_plan_set_stream(flashkmeans_plan* plan, void* stream) {
  return translate([&] { required(plan, "plan").plan.set_stream(stream); });
}

flashkmeans_status flashkmeans_fit(flashkmeans_plan* plan, const flashkmeans_rows* rows,
                                   const flashkmeans_options* options, const flashkmeans_outputs* outputs) {
  return translate([&] {
    required(plan, "plan").result = nullptr;
    COutputs own(outputs);
    plan->result = &plan->plan.fit(CRows(rows, "rows").value(), COptions(options).value_for(plan->plan, own.given()),
                                   own.value_for(plan->plan));
  });
}

flashkmeans_status flashkmeans_fit_minibatch(flashkmeans_plan* plan, const flashkmeans_rows* rows,
                                             const flashkmeans_options* options, const flashkmeans_minibatch* method,
                                             const flashkmeans_outputs* outputs) {
  return translate([&] {
    required(plan, "plan").result = nullptr;
    COutputs own(outputs);
    plan->result =
        &plan->plan.fit_minibatch(CRows(rows, "rows").value(), COptions(options).value_for(plan->plan, own.given()),
                                  minibatch_of(method), own.value_for(plan->plan));
  });
}

double flashkmeans_default_epochs(int64_t rows, int64_t dims, int64_t clusters) {
  return default_epochs(rows, dims, clusters);
}

flashkmeans_status flashkmeans_assign(flashkmeans_plan* plan, const flashkmeans_rows* rows,
                                      const flashkmeans_rows* centroids, const flashkmeans_options* options,
                                      const flashkmeans_outputs* outputs) {
  return translate([&] {
    required(plan, "plan").result = nullptr;
    COutputs own(outputs);
    plan->result = &plan->plan.assign(CRows(rows, "rows").value(), CRows(centroids, "centroids").matrix(),
                                      COptions(options).value_for(plan->plan, own.given()), own.value_for(plan->plan));
  });
}

flashkmeans_status flashkmeans_get_summary(const flashkmeans_plan* plan, int64_t problem,
                                           flashkmeans_summary* summary) {
  return translate([&] {
    const Summary& own = summary_of(plan, problem);
    const Timings& seconds = plan->result->seconds;
    write_struct(
        {0, own.inertia, own.iterations, own.converged ? 1 : 0, plan->result->memory.device.c_str(), seconds.checking,
         seconds.seeding, seconds.iterating, seconds.labelling, std::ssize(own.history) - own.iterations},
        size_in(summary, "summary"), summary);
  });
}

flashkmeans_status flashkmeans_get_iteration(const flashkmeans_plan* plan, int64_t problem, int64_t index,
                                             flashkmeans_iteration* iteration) {
  return translate([&] {
    const IterationStats& stats = element(summary_of(plan, problem).history, index, "iteration");
    write_struct({0, stats.inertia, stats.shift, stats.changed, stats.refilled}, size_in(iteration, "iteration"),
                 iteration);
  });
}

flashkmeans_status flashkmeans_quantizer_create(const flashkmeans_quantizer_shape* shape,
                                                const flashkmeans_resources* resources,
                                                flashkmeans_quantizer** quantizer) {
  return translate([&] {
    required(quantizer, "quantizer") = nullptr;
    const flashkmeans_quantizer_shape given = read_struct(shape, "shape");
    QuantizerShape own{enumerator(given.kind, QuantizerKind::residual, "kind"), given.dims, given.codebooks};
    if (given.clusters != 0) own.clusters = given.clusters;
    *quantizer = new flashkmeans_quantizer(own, resources);
  });
}

void flashkmeans_quantizer_destroy(flashkmeans_quantizer* quantizer) { delete quantizer; }

flashkmeans_status flashkmeans_quantizer_set_stream(flashkmeans_quantizer* quantizer, void* stream) {
  return translate([&] { quantizer_of(quantizer).set_stream(stream); });
}

flashkmeans_status flashkmeans_quantizer_train(flashkmeans_quantizer* quantizer, const flashkmeans_rows* rows,
                                               const flashkmeans_options* options) {
  return translate(
      [&] { quantizer_of(quantizer).train(CRows(rows, "rows").value(), COptions(options).value_for_quantizer()); });
}

flashkmeans_status flashkmeans_quantizer_train_minibatch(flashkmeans_quantizer* quantizer, const flashkmeans_rows* rows,
                                                         const flashkmeans_options* options,
                                                         const flashkmeans_minibatch* method) {
  return translate([&] {
    quantizer_of(quantizer).train_minibatch(CRows(rows, "rows").value(), COptions(options).value_for_quantizer(),
                                            minibatch_of(method));
  });
}

flashkmeans_status flashkmeans_quantizer_train_with(flashkmeans_quantizer* quantizer, const flashkmeans_rows* rows,
                                                    const flashkmeans_options* options,
                                                    const flashkmeans_quantizer_training* training) {
  return translate([&] {
    const auto given = training != nullptr ? read_struct(training, "training") : flashkmeans_quantizer_training();
    QuantizerTraining own{.rotate = given.rotate != 0, .refine = given.refine, .balance = given.balance};
    if (given.minibatch != nullptr) own.minibatch = minibatch_of(given.minibatch);
    quantizer_of(quantizer).train_with(CRows(rows, "rows").value(), COptions(options).value_for_quantizer(), own);
  });
}

flashkmeans_status flashkmeans_quantizer_encode(flashkmeans_quantizer* quantizer, const flashkmeans_rows* rows,
                                                const flashkmeans_options* options, void* codes) {
  return translate([&] {
    quantizer_of(quantizer).encode(CRows(rows, "rows").value(), codes, COptions(options).value().on_progress);
  });
}

flashkmeans_status flashkmeans_quantizer_encode_to(flashkmeans_quantizer* quantizer, const flashkmeans_rows* rows,
                                                   const flashkmeans_options* options,
                                                   const flashkmeans_code_outputs* outputs) {
  return translate([&] {
    const flashkmeans_code_outputs given = read_struct(outputs, "outputs");
    const QuantizerShape& shape = quantizer_of(quantizer).shape();
    QuantizerStats stats;
    CodeOutputs own{
        given.codes, given.labels, {}, given.error != nullptr || given.counts != nullptr ? &stats : nullptr};
    if (given.write != nullptr) {
      own.write = [&](int64_t first, std::span<const std::byte> codes, std::span<const int32_t> labels) {
        const int64_t count = std::ssize(codes) / (shape.codebooks * shape.code_bytes());
        check_callback(given.write(given.context, first, count, codes.data(), labels.data()), "write");
      };
    }
    quantizer->quantizer.encode_to(CRows(rows, "rows").value(), own, COptions(options).value().on_progress);
    if (given.error != nullptr) *given.error = stats.error;
    if (given.counts != nullptr) std::ranges::copy(stats.counts, given.counts);
  });
}

flashkmeans_status flashkmeans_quantizer_decode(flashkmeans_quantizer* quantizer, const void* codes, int64_t rows,
                                                int32_t type, void* out, int32_t location) {
  return translate([&] { quantizer_of(quantizer).decode(codes, rows, dtype_of(type), out, location_of(location)); });
}

flashkmeans_status flashkmeans_quantizer_decode_from(flashkmeans_quantizer* quantizer, const flashkmeans_codes* codes,
                                                     int32_t type, void* out) {
  return translate([&] {
    const flashkmeans_codes given = read_struct(codes, "codes");
    quantizer_of(quantizer).decode_from(
        {given.codes, given.labels, given.rows, given.levels, location_of(given.location)}, dtype_of(type), out);
  });
}

flashkmeans_status flashkmeans_quantizer_get_centroids(const flashkmeans_quantizer* quantizer, const double** values,
                                                       size_t* count) {
  return translate([&] {
    const std::span<const double> centroids = quantizer_of(quantizer).centroids();
    required(values, "values") = centroids.data();
    required(count, "count") = centroids.size();
  });
}

flashkmeans_status flashkmeans_quantizer_set_centroids(flashkmeans_quantizer* quantizer, const double* values,
                                                       size_t count) {
  return translate([&] { quantizer_of(quantizer).set_centroids({&required(values, "values"), count}); });
}

flashkmeans_status flashkmeans_quantizer_set_sizes(flashkmeans_quantizer* quantizer, const int64_t* sizes,
                                                   size_t count) {
  return translate([&] { quantizer_of(quantizer).set_sizes(span_of(sizes, count, "sizes")); });
}

flashkmeans_status flashkmeans_quantizer_set_beam(flashkmeans_quantizer* quantizer, int32_t beam) {
  return translate([&] { quantizer_of(quantizer).set_beam(beam); });
}

flashkmeans_status flashkmeans_quantizer_set_balance(flashkmeans_quantizer* quantizer, double balance, int64_t rows) {
  return translate([&] { quantizer_of(quantizer).set_balance({balance, rows}); });
}

flashkmeans_status flashkmeans_quantizer_set_coarse_centroids(flashkmeans_quantizer* quantizer, const double* values,
                                                              size_t count) {
  return translate([&] { quantizer_of(quantizer).set_coarse_centroids(span_of(values, count, "values")); });
}

flashkmeans_status flashkmeans_quantizer_get_rotation(const flashkmeans_quantizer* quantizer, const double** values,
                                                      size_t* count) {
  return translate([&] {
    const std::span<const double> rotation = quantizer_of(quantizer).rotation();
    required(values, "values") = rotation.data();
    required(count, "count") = rotation.size();
  });
}

flashkmeans_status flashkmeans_quantizer_set_rotation(flashkmeans_quantizer* quantizer, const double* values,
                                                      size_t count) {
  return translate([&] { quantizer_of(quantizer).set_rotation(span_of(values, count, "values")); });
}
