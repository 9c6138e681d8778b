// `Result.save` and `load`: between the command's result file and the arrays, report and record of a `Result`.
#include <nanobind/ndarray.h>

#include <array>
#include <cstring>

#include "io/result/archive.hpp"
#include "io/result/result_reader.hpp"
#include "python/files.hpp"
#include "python/report.hpp"

namespace flashkmeans::python {
namespace {

struct ResultArray {
  const char* name;
  io::Scalar type;
  const char* numpy_type;
  int axes;
};

constexpr std::array<ResultArray, 9> kResultArrays = {{{"centroids", io::Scalar::f64, "float64", 2},
                                                       {"counts", io::Scalar::i64, "int64", 1},
                                                       {"labels", io::Scalar::i32, "int32", 1},
                                                       {"distances", io::Scalar::f64, "float64", 1},
                                                       {"order", io::Scalar::i64, "int64", 1},
                                                       {"offsets", io::Scalar::i64, "int64", 1},
                                                       {"nearest", io::Scalar::i32, "int32", 2},
                                                       {"nearest_distances", io::Scalar::f64, "float64", 2},
                                                       {"prices", io::Scalar::f64, "float64", 1}}};

/// Calls `visit(key, member)` for what `Result._run` holds by name.
template <class Record, class Visitor>
void for_each_entry(Record& record, const Visitor& visit) {
  visit("command", record.command);
  visit("rows", record.rows);
  visit("skipped_rows", record.skipped_rows);
  visit("command_line", record.command_line);
  visit("working_directory", record.working_directory);
  visit("program_version", record.program_version);
  visit("ranks", record.ranks);
  visit("resumed", record.resumed);
  visit("seconds", record.total_seconds);
  io::for_each_setting(
      [&](const char* name, const char* /*flag*/, auto member) { visit(name, record.settings.*member); });
}

nb::dict describe_run(const io::RunRecord& record) {
  nb::dict run;
  for_each_entry(record, [&]<class T>(const char* name, const T& value) {
    if constexpr (std::is_same_v<T, std::string>) {
      run[name] = decoded(value);
    } else {
      run[name] = value;
    }
  });
  run["columns"] = decoded(record.columns);
  run["shards"] = describe(record.shards);
  return run;
}

template <class T>
std::vector<T> values_of(nb::handle given) {
  const auto bytes = nb::cast<nb::bytes>(given);
  std::vector<T> values(bytes.size() / sizeof(T));
  if (!values.empty()) std::memcpy(static_cast<void*>(values.data()), bytes.data(), values.size() * sizeof(T));
  return values;
}

/// The inverse of `describe_run`, and of `describe` for one problem.
io::RunRecord record_of(const nb::tuple& report, const nb::dict& run) {
  io::RunRecord record;
  const nb::object problem = report[0][0];
  record.summary = {nb::cast<double>(problem[0]), nb::cast<int>(problem[1]), nb::cast<bool>(problem[2]),
                    values_of<IterationStats>(problem[3])};
  record.device = encoded(report[1][0]);
  const auto seconds = [&](int phase) { return nb::cast<double>(report[2][phase]); };
  record.seconds = {seconds(0), seconds(1), seconds(2), seconds(3), values_of<double>(report[2][4])};
  record.total_seconds = seconds(0) + seconds(1) + seconds(2) + seconds(3);
  record.program_version = version();

  for_each_entry(record, [&]<class T>(const char* name, T& value) {
    if (!run.contains(name)) return;
    if constexpr (std::is_same_v<T, std::string>) {
      value = encoded(run[name]);
    } else {
      value = nb::cast<T>(run[name]);
    }
  });
  record.columns = each_encoded(run["columns"]);
  for (const nb::handle shard : run["shards"]) {
    record.shards.push_back(
        {encoded(shard[0]), encoded(shard[1]), nb::cast<int64_t>(shard[2]), nb::cast<int64_t>(shard[3])});
  }
  return record;
}

nb::object read_array(const io::ArchiveReader& archive, const ResultArray& stored) {
  nb::list shape;
  for (const int64_t length : archive.shape(stored.name, stored.axes)) shape.append(length);
  nb::object array = nb::module_::import_("numpy").attr("empty")(shape, stored.numpy_type);
  const auto memory = nb::cast<nb::ndarray<>>(array);
  const auto read = [&]<class T>(T /*element*/) {
    const nb::gil_scoped_release released;
    archive.read(stored.name, 0, std::span(static_cast<T*>(memory.data()), memory.size()));
  };
  if (stored.type == io::Scalar::f64) read(double{});
  if (stored.type == io::Scalar::i64) read(int64_t{});
  if (stored.type == io::Scalar::i32) read(int32_t{});
  return array;
}

nb::tuple read_result(nb::handle given_path) {
  const std::string path = encoded(given_path);
  const io::RunRecord record = io::ResultReader(path).record();
  const io::ArchiveReader archive(path, io::FileKind::result);
  nb::dict arrays;
  for (const ResultArray& stored : kResultArrays) {
    if (archive.has(stored.name)) arrays[stored.name] = read_array(archive, stored);
  }
  Result result;
  result.problems = {record.summary};
  result.memory.device = record.device;
  result.seconds = record.seconds;
  return nb::make_tuple(arrays, describe(result), describe_run(record));
}

/// The Python side has checked the arrays' types and shapes.
void write_result(nb::handle given_path, const nb::dict& arrays, const nb::tuple& report, const nb::dict& run) {
  const std::string path = encoded(given_path);
  std::vector<nb::ndarray<nb::ro, nb::c_contig>> values;
  std::vector<io::RawArray> layout;
  std::array<int64_t, kResultArrays.size()> offsets = {};
  for (const ResultArray& stored : kResultArrays) {
    if (!arrays.contains(stored.name)) continue;
    const auto& array = values.emplace_back(nb::cast<nb::ndarray<nb::ro, nb::c_contig>>(arrays[stored.name]));
    const io::Shape shape(array.shape_ptr(), array.shape_ptr() + array.ndim());
    layout.push_back({stored.name, stored.type, shape, &offsets[layout.size()]});
  }
  io::RunRecord record = record_of(report, run);
  record.settings.clusters = layout[0].shape[0];
  record.dims = layout[0].shape[1];
  record.settings.no_labels = !arrays.contains("labels");
  if (!record.settings.no_labels) {
    record.rows = layout[2].shape[0];
    record.skipped_rows = std::ranges::count(std::span(static_cast<const int32_t*>(values[2].data()), record.rows), -1);
  }

  const nb::gil_scoped_release released;
  io::StagedFile file(path);
  io::lay_out_archive(file, io::FileKind::result, layout, io::record_bytes(record));
  for (size_t index = 0; index < values.size(); ++index) {
    file.write(offsets[index], values[index].data(), static_cast<int64_t>(values[index].nbytes()));
  }
  {
    io::ArchiveWriter archive(file);
    io::write_record(archive, record);
    archive.close();
  }
  file.commit();
}

}  // namespace

void bind_result_files(nb::module_& module) {
  module.def("kind_of", [](nb::handle path) {
    const io::FileKind kind = io::kind_of(encoded(path));
    return kind == io::FileKind::other ? "" : io::name_of(kind);
  });
  module.def("read_run", [](nb::handle path) { return describe_run(io::ResultReader(encoded(path)).record()); });
  module.def("read_prices", [](nb::handle path) { return bytes_of<double>(io::ResultReader(encoded(path)).prices()); });
  module.def("read_result", &read_result);
  module.def("write_result", &write_result);
}

}  // namespace flashkmeans::python
