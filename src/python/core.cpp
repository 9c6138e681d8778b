// flashkmeans._core: plans and quantizers on buffers that the Python side owns and passes by address.
#include <nanobind/nanobind.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "api/queue.hpp"
#include "flashkmeans/kmeans.hpp"
#include "flashkmeans/quantizers.hpp"
#include "python/notes.hpp"
#include "python/operand.hpp"
#include "python/ranks.hpp"
#include "python/report.hpp"
#include "python/signals.hpp"

namespace flashkmeans::python {
namespace {

using namespace nb::literals;

template <class T = void>
T* pointer(uintptr_t address) {
  return reinterpret_cast<T*>(address);
}

/// `names` are in the order of the enumerators.
template <class Enum>
Enum choose(std::string_view option, std::string_view given, std::initializer_list<std::string_view> names) {
  for (size_t index = 0; index < names.size(); ++index) {
    if (names.begin()[index] == given) return static_cast<Enum>(index);
  }
  std::string message = std::string(option) + " is '" + std::string(given) + "', but must be one of:";
  for (const std::string_view name : names) message.append(" ").append(name);
  throw Error(ErrorCode::invalid_argument, message);
}

Switch choose_switch(std::string_view option, std::string_view given) {
  return choose<Switch>(option, given, {"auto", "on", "off"});
}

Metric choose_metric(std::string_view given) { return choose<Metric>("metric", given, {"l2", "cosine", "dot"}); }

Resources make_resources(std::string device, int64_t device_memory, int64_t host_memory, int threads,
                         std::string_view kernel, std::string_view skipping, bool changed_rows_only, bool overlap,
                         int64_t block_rows, int centroid_splits) {
  return {.device = std::move(device),
          .device_memory = device_memory,
          .host_memory = host_memory,
          .threads = threads,
          .tuning = {.kernel = choose<Kernel>("kernel", kernel, {"auto", "wgmma", "mma", "mma_k8"}),
                     .skipping = choose_switch("skipping", skipping),
                     .changed_rows_only = changed_rows_only,
                     .overlap = overlap,
                     .block_rows = block_rows,
                     .centroid_splits = centroid_splits}};
}

/// Lets Python handle signals, which it also does in the user's callback. What either raises passes through the
/// library.
class ProgressRelay {
 public:
  explicit ProgressRelay(nb::handle callback) : callback_(callback) {}

  bool operator()(const Progress& progress) {
    warn_of_notes();
    if (callback_.is_none()) {
      check_signals_();
      return true;
    }
    const nb::gil_scoped_acquire gil;
    const IterationStats& last = progress.last;
    return nb::cast<bool>(callback_(static_cast<int>(progress.phase), progress.run, progress.iteration,
                                    progress.rows_done, progress.rows_total, last.inertia, last.shift, last.changed));
  }

 private:
  nb::handle callback_;
  SignalCheck check_signals_;
};

/// `Options`, and the Python objects that they point into.
struct Settings {
  Options options;
  std::optional<MiniBatch> minibatch;
  int nearest;
  SizeLimit limit;
  std::vector<double> prices;
  nb::object start;
  nb::object weights;
  nb::object callback;
};

Settings make_settings(int64_t clusters, std::string_view init, const nb::object& start, int64_t frozen, int max_iter,
                       double tol, uint64_t seed, int n_init, std::string_view metric, std::string_view empty,
                       const nb::object& weights, int64_t sample, bool relabel, const nb::object& callback,
                       std::string_view method, double epochs, int nearest, int64_t max_size, double balance,
                       const std::vector<double>& prices) {
  const auto rows_of = [](nb::handle operand) { return operand.is_none() ? Rows() : nb::cast<Operand&>(operand).rows; };
  return {.options = {.clusters = clusters,
                      .init = choose<Init>("init", init == "k-means++" ? "kmeans++" : init, {"kmeans++", "random"}),
                      .start = rows_of(start).view,
                      .frozen = frozen,
                      .max_iter = max_iter,
                      .tol = tol,
                      .seed = seed,
                      .n_init = n_init,
                      .metric = choose_metric(metric),
                      .empty = choose<EmptyClusters>("empty", empty, {"farthest", "keep"}),
                      .weights = rows_of(weights),
                      .sample = sample,
                      .relabel = relabel,
                      .on_progress = ProgressRelay(callback)},
          .minibatch = method == "minibatch" ? std::optional(MiniBatch{epochs, max_iter}) : std::nullopt,
          .nearest = nearest,
          .limit = {max_size, balance},
          .prices = prices,
          .start = start,
          .weights = weights,
          .callback = callback};
}

/// A `Plan` that is made when needed and survives `fork`. The Python side lets one thread use it at a time.
class Engine {
 public:
  Engine(Resources resources, std::string_view search)
      : resources_(std::move(resources)), search_(choose_switch("search", search)) {
    resources_.communicator = &ranks_;
    resources_.rows_are_local = true;
    plan();
  }
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine() { release(); }

  /// Assigns if there are centroids, and fits otherwise. `addresses` are in the order of `Outputs`, then of `Nearest`,
  /// then that of the prices.
  nb::tuple run(const Operand& x, const Operand* centroids, const Settings& settings, uintptr_t stream,
                const std::array<uintptr_t, 9>& addresses, nb::handle ranks) {
    ranks_.join(ranks);
    const Outputs outputs{.location = x.rows.view.location,
                          .centroids = pointer<double>(addresses[0]),
                          .counts = pointer<int64_t>(addresses[1]),
                          .labels = pointer<int32_t>(addresses[2]),
                          .distances = pointer<double>(addresses[3]),
                          .order = pointer<int64_t>(addresses[4]),
                          .offsets = pointer<int64_t>(addresses[5])};
    const Result* result = nullptr;
    {
      const nb::gil_scoped_release released;
      Plan& current = plan();
      current.set_stream(pointer(stream));
      // Every call sets this, so none finds the buffers of the last.
      current.set_nearest(
          {settings.nearest, outputs.location, pointer<int32_t>(addresses[6]), pointer<double>(addresses[7])});
      current.set_size_limit(
          {settings.limit.max_size, settings.limit.balance, outputs.location, pointer<double>(addresses[8])});
      current.set_prices(settings.prices);
      if (centroids != nullptr) {
        result = &current.assign(x.rows, centroids->rows.view, settings.options, outputs);
      } else if (settings.minibatch) {
        result = &current.fit_minibatch(x.rows, settings.options, *settings.minibatch, outputs);
      } else {
        result = &current.fit(x.rows, settings.options, outputs);
      }
    }
    return describe(*result);
  }

  nb::tuple memory_plan(const Operand& x, const Settings& settings) {
    ranks_.join(nb::none());
    plan().set_nearest({.count = settings.nearest});
    plan().set_size_limit(settings.limit);
    return describe(settings.minibatch ? plan().minibatch_memory_plan(x.rows, settings.options, *settings.minibatch)
                                       : plan().memory_plan(x.rows, settings.options));
  }

  void release() {
    // A forked child has none of the plan's threads, so it can neither use nor destroy the plan.
    if (owner_ == getpid()) delete plan_;
    plan_ = nullptr;
  }

 private:
  Plan& plan() {
    if (plan_ == nullptr || owner_ != getpid()) {
      plan_ = new Plan(resources_);
      plan_->set_search(search_);
      owner_ = getpid();
    }
    return *plan_;
  }

  RankRelay ranks_;
  Resources resources_;
  Switch search_;
  Plan* plan_ = nullptr;
  pid_t owner_ = 0;
};

Quantizer make_quantizer(Resources resources, uintptr_t stream, std::string_view kind, int64_t dims,
                         const std::vector<int64_t>& sizes, int beam) {
  resources.stream = pointer(stream);
  Quantizer quantizer({choose<QuantizerKind>("kind", kind, {"product", "residual"}), dims, std::ssize(sizes),
                       sizes.empty() ? 1 : std::ranges::max(sizes)},
                      resources);
  quantizer.set_sizes(sizes);
  quantizer.set_beam(beam);
  return quantizer;
}

template <void (Quantizer::*kSetter)(std::span<const double>)>
void set_values(Quantizer& self, const nb::ndarray<const double, nb::c_contig, nb::device::cpu>& values) {
  (self.*kSetter)({values.data(), values.size()});
}

void bind_quantizer(nb::module_& module) {
  const auto without_gil = nb::call_guard<nb::gil_scoped_release>();
  nb::class_<Quantizer>(module, "Quantizer")
      .def("centroids", [](const Quantizer& self) { return bytes_of(self.centroids()); })
      .def("rotation", [](const Quantizer& self) { return bytes_of(self.rotation()); })
      .def("set_centroids", &set_values<&Quantizer::set_centroids>)
      .def("balanced_rows", [](const Quantizer& self) { return self.balance().rows; })
      .def("set_balance", [](Quantizer& self, double ratio, int64_t rows) { self.set_balance({ratio, rows}); })
      .def("set_rotation", &set_values<&Quantizer::set_rotation>)
      .def("set_coarse_centroids", &set_values<&Quantizer::set_coarse_centroids>)
      .def(
          "train",
          [](Quantizer& self, const Operand& x, const Settings& settings, bool rotate, int refine) {
            self.train_with(x.rows, settings.options, {settings.minibatch, rotate, refine, settings.limit.balance});
          },
          without_gil)
      .def(
          "encode",
          [](Quantizer& self, const Operand& x, const Settings& settings, uintptr_t codes, uintptr_t labels) {
            self.encode_to(x.rows, {pointer(codes), pointer<int32_t>(labels)}, settings.options.on_progress);
          },
          without_gil)
      .def(
          "evaluate",
          [](Quantizer& self, const Operand& x, const Settings& settings, uintptr_t counts) {
            QuantizerStats stats;
            self.encode_to(x.rows, {.stats = &stats}, settings.options.on_progress);
            std::ranges::copy(stats.counts, pointer<int64_t>(counts));
            return stats.error;
          },
          without_gil)
      .def(
          "decode",
          [](Quantizer& self, uintptr_t codes, uintptr_t labels, int64_t rows, int64_t levels, bool as_float,
             uintptr_t out, bool on_gpu) {
            self.decode_from(
                {pointer(codes), pointer<int32_t>(labels), rows, levels, on_gpu ? Location::device : Location::host},
                as_float ? DType::f32 : DType::f64, pointer(out));
          },
          without_gil);
  module.def("make_quantizer", &make_quantizer);
}

void bind_queue(nb::module_& module) {
  nb::class_<engine::QueuedCall>(module, "QueuedCall").def("workspace_bytes", &engine::QueuedCall::workspace_bytes);
  nb::class_<api::Queue>(module, "Queue")
      .def(nb::init<int, int>())
      .def(
          "prepare",
          [](const api::Queue& self, const Operand& x, const Operand& centroids, std::string_view metric,
             std::optional<int> iterations) {
            warn_of_notes();
            return self.prepare({x.rows.view, centroids.rows.view, choose_metric(metric), iterations});
          },
          "x"_a, "centroids"_a, "metric"_a, "iterations"_a.none())
      .def(
          "enqueue",
          [](api::Queue& self, const engine::QueuedCall& call, uintptr_t stream, uintptr_t workspace, uintptr_t labels,
             uintptr_t centroids) {
            self.enqueue(call, pointer(stream), pointer(workspace), pointer<int32_t>(labels),
                         pointer<double>(centroids));
          },
          nb::call_guard<nb::gil_scoped_release>());
}

PyObject* python_type(ErrorCode code, nb::handle module) {
  switch (code) {
    case ErrorCode::invalid_argument:
    case ErrorCode::invalid_data: return PyExc_ValueError;
    case ErrorCode::io: return PyExc_OSError;
    case ErrorCode::out_of_memory: return PyExc_MemoryError;
    case ErrorCode::cancelled: return nb::getattr(module, "Cancelled").ptr();
    case ErrorCode::peer_failed: return nb::getattr(module, "PeerFailed").ptr();
    default: return PyExc_RuntimeError;
  }
}

void bind_errors(nb::module_& module) {
  PyObject* cancelled = PyErr_NewExceptionWithDoc("flashkmeans.Cancelled", "The progress callback returned False.",
                                                  PyExc_RuntimeError, nullptr);
  module.attr("Cancelled") = nb::handle(cancelled);
  module.attr("PeerFailed") =
      nb::steal(PyErr_NewException("flashkmeans._core.PeerFailed", PyExc_RuntimeError, nullptr));
  nb::register_exception_translator(
      [](const std::exception_ptr& thrown, void* owner) {
        try {
          std::rethrow_exception(thrown);
        } catch (const Error& error) {
          // Unlike PyErr_SetString, this survives a file name that is not UTF-8.
          PyErr_Format(python_type(error.code(), static_cast<PyObject*>(owner)), "%s", error.what());
        }
      },
      module.inc_ref().ptr());
}

nb::list gpus() {
  nb::list found;
  for (const GpuInfo& gpu : list_gpus()) {
    found.append(nb::make_tuple(gpu.index, gpu.name, gpu.compute_capability, gpu.total_memory));
  }
  return found;
}

void bind(nb::module_& module) {
  nb::set_leak_warnings(false);
  bind_errors(module);
  bind_operands(module);
  bind_quantizer(module);
  bind_queue(module);
  module.def("version", &version);
  module.def(
      "default_epochs",
      [](int64_t rows, int64_t dims, int64_t clusters, int64_t max_size, double balance) {
        return default_epochs(rows, dims, clusters, {max_size, balance});
      },
      "rows"_a, "dims"_a, "clusters"_a, "max_size"_a = 0, "balance"_a = 0.0);
  module.def("gpus", &gpus);

  const Tuning tuning;
  const nb::class_<Resources> resources(module, "Resources");
  module.def("make_resources", &make_resources, "device"_a, "device_memory"_a = 0, "host_memory"_a = 0, "threads"_a = 0,
             "kernel"_a = "auto", "skipping"_a = "auto", "changed_rows_only"_a = tuning.changed_rows_only,
             "overlap"_a = tuning.overlap, "block_rows"_a = tuning.block_rows,
             "centroid_splits"_a = tuning.centroid_splits);

  const Options options;
  const nb::class_<Settings> settings(module, "Settings");
  module.def("make_settings", &make_settings, "k"_a = 0, "init"_a = "kmeans++", "start"_a = nb::none(), "frozen"_a = 0,
             "max_iter"_a = options.max_iter, "tol"_a = options.tol, "seed"_a = 0, "n_init"_a = 1, "metric"_a = "l2",
             "empty"_a = "farthest", "weights"_a = nb::none(), "sample"_a = 0, "relabel"_a = true,
             "on_progress"_a = nb::none(), "method"_a = "lloyd", "epochs"_a = 0.0, "nearest"_a = 0, "max_size"_a = 0,
             "balance"_a = 0.0, "prices"_a = nb::tuple());

  nb::class_<Engine>(module, "Engine")
      .def(nb::init<Resources, std::string_view>())
      .def("run", &Engine::run, "x"_a, "centroids"_a.none(), "settings"_a, "stream"_a, "addresses"_a,
           "ranks"_a = nb::none())
      .def("memory_plan", &Engine::memory_plan)
      .def("release", &Engine::release);
}

}  // namespace
}  // namespace flashkmeans::python

NB_MODULE(_core, module) { flashkmeans::python::bind(module); }
