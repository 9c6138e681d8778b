// flashkmeans._files: apart from _core, so that HDF5 is loaded only when a file is read.
#include "python/files.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include "base/thread_pool.hpp"
#include "flashkmeans/error.hpp"
#include "io/columns.hpp"
#include "io/result/model_columns.hpp"
#include "io/skipped_rows.hpp"
#include "python/report.hpp"
#include "python/signals.hpp"

namespace flashkmeans::python {
namespace {

using namespace nb::literals;

io::InputOptions make_options(const std::string& role, nb::handle dataset, nb::handle columns, nb::handle drop_columns,
                              std::optional<char> separator, std::optional<bool> header,
                              std::optional<bool> decimal_comma, const std::string& dtype, int64_t dims,
                              nb::handle id_column, bool skip_missing, int64_t memory_budget, int threads) {
  io::InputOptions options;
  if (role == "centroids") options.role = io::Role::centroids;
  if (role == "weights") options.role = io::Role::weights;
  options.dataset = encoded(dataset);
  options.columns.keep = encoded(columns);
  options.columns.drop = encoded(drop_columns);
  options.text.separator = separator;
  options.text.header = header;
  options.text.decimal_comma = decimal_comma;
  options.raw_type = io::parse_scalar(dtype);
  if (!dtype.empty() && !options.raw_type) {
    throw Error(ErrorCode::invalid_argument,
                "dtype is '" + dtype + "', but must be a little-endian type such as uint8, bfloat16 or float32");
  }
  options.raw_dims = dims;
  options.id_column = encoded(id_column);
  options.skip_missing = skip_missing;
  options.memory_budget = memory_budget;
  options.threads = threads > 0 ? threads : usable_cores();
  return options;
}

nb::tuple open_files(nb::handle given_paths, io::InputOptions options, nb::handle given_names) {
  const std::vector<std::string> paths = each_encoded(given_paths);
  const std::vector<std::string> model_names = each_encoded(given_names);
  options.check_interrupt = SignalCheck();
  io::MatchedInput matched;
  {
    const nb::gil_scoped_release released;
    matched = io::open_matching(paths, options, model_names, "the model");
  }
  nb::list notes = decoded(matched.input->notes());
  if (!matched.warning.empty()) notes.append(decoded(matched.warning));
  return nb::make_tuple(std::move(matched.input), notes);
}

std::vector<size_t> choose_columns(const io::InputOptions& options, size_t width, nb::handle names) {
  return io::choose_columns(options.columns, width, each_encoded(names), "x").columns;
}

std::vector<size_t> find_columns(nb::handle wanted, nb::handle names) {
  io::ColumnOptions options;
  options.names = each_encoded(wanted);
  return io::choose_columns(options, nb::len(names), each_encoded(names), "x").columns;
}

nb::list doubtful_names(const std::vector<size_t>& columns, nb::handle names) {
  io::MatrixInfo info;
  io::note_doubtful_names(columns, each_encoded(names), info);
  return decoded(info.notes);
}

nb::bytes skipped_rows(const io::Input& input) {
  return bytes_of<int64_t>(input.skipped() ? input.skipped()->list(0, input.stored_rows()) : std::vector<int64_t>());
}

void bind_inputs(nb::module_& module) {
  const nb::class_<io::InputOptions> options(module, "Options");
  module.def("make_options", &make_options, "role"_a, "dataset"_a, "columns"_a, "drop_columns"_a, "separator"_a.none(),
             "header"_a.none(), "decimal_comma"_a.none(), "dtype"_a, "dims"_a, "id_column"_a, "skip_missing"_a,
             "memory_budget"_a, "threads"_a);
  nb::class_<io::Input, RowSource>(module, "Input")
      .def_prop_ro("column_names", [](const io::Input& input) { return decoded(input.column_names()); })
      .def_prop_ro("stored_rows", &io::Input::stored_rows)
      .def_prop_ro("shards", [](const io::Input& input) { return describe(input.shards()); })
      .def("skipped_rows", &skipped_rows)
      .def("skip_as", [](io::Input& input, const io::Input& other) { input.leave_out(other.skipped()); })
      .def("verify_unchanged", [](const io::Input& input) { input.verify_unchanged(); });
  module.def("open_files", &open_files);
  module.def("choose_columns", &choose_columns);
  module.def("find_columns", &find_columns);
  module.def("doubtful_names", &doubtful_names);
}

}  // namespace

nb::object decoded(const std::string& text) {
  return nb::bytes(text.data(), text.size()).attr("decode")("utf-8", "surrogateescape");
}

nb::list decoded(std::span<const std::string> texts) {
  nb::list list;
  for (const std::string& text : texts) list.append(decoded(text));
  return list;
}

std::string encoded(nb::handle text) {
  const nb::bytes bytes(nb::isinstance<nb::bytes>(text) ? nb::borrow(text)
                                                        : text.attr("encode")("utf-8", "surrogateescape"));
  return {bytes.c_str(), bytes.size()};
}

std::vector<std::string> each_encoded(nb::handle texts) {
  std::vector<std::string> all;
  for (const nb::handle text : texts) all.push_back(encoded(text));
  return all;
}

nb::list describe(std::span<const io::Shard> shards) {
  nb::list list;
  for (const io::Shard& shard : shards) {
    list.append(nb::make_tuple(decoded(shard.path), decoded(shard.dataset), shard.first_row, shard.rows));
  }
  return list;
}

}  // namespace flashkmeans::python

NB_MODULE(_files, module) {
  nanobind::module_::import_("flashkmeans._core");
  flashkmeans::python::bind_inputs(module);
  flashkmeans::python::bind_quantizer_files(module);
  flashkmeans::python::bind_result_files(module);
}
