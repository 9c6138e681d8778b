// Parquet and Arrow IPC as input formats.
#include <filesystem>

#include "io/formats/formats.hpp"
#include "io/table/arrow.hpp"
#include "io/table/choice.hpp"
#include "io/table/recognise.hpp"
#include "io/table/table_matrix.hpp"

namespace flashkmeans::io {
namespace {

constexpr std::string_view kArrowMagic = "ARROW1";
constexpr std::string_view kStreamMarker = "\xff\xff\xff\xff";

bool is_named_parquet(std::string_view name) {
  return name.ends_with(".parquet") || name.ends_with(".parq") || name.ends_with(".pq") ||
         name.ends_with(".parquet.gzip");  // As in pandas' manual; only the pages are compressed.
}

bool is_named_arrow(std::string_view name) {
  return name.ends_with(".arrow") || name.ends_with(".arrows") || name.ends_with(".feather") || name.ends_with(".ipc");
}

bool ends_with_magic(const File& file, std::string_view magic) {
  return file.size() >= 2 * std::ssize(magic) && file.read_some(file.size() - std::ssize(magic), 8) == magic;
}

/// An encrypted footer has its own magic.
bool starts_as_parquet(const Probe& probe) { return probe.head.starts_with("PAR1") || probe.head.starts_with("PARE"); }

/// Four bytes alone could be the first value of another format.
Match recognise_parquet(const Probe& probe, const InputOptions& /*options*/) {
  if (starts_as_parquet(probe) && ends_with_magic(*probe.file, probe.head.substr(0, 4))) return Match::content;
  return is_named_parquet(probe.name) ? Match::name : Match::none;
}

Match recognise_arrow(const Probe& probe, const InputOptions& /*options*/) {
  if (probe.head.starts_with(kArrowMagic)) return Match::content;
  if (is_named_arrow(probe.name)) return Match::name;
  return probe.head.starts_with(kStreamMarker) ? Match::guess : Match::none;
}

tables::Container parquet_container(const Probe& probe) {
  const std::string& path = probe.file->path();
  if (!starts_as_parquet(probe)) refuse(path, "this is not a Parquet file: it lacks the signature");
  if (probe.head.starts_with("PARE")) refuse(path, "this Parquet file is encrypted; save it without encryption");
  if (!ends_with_magic(*probe.file, "PAR1")) {
    refuse(path, "this Parquet file has no footer: it is truncated, or its writer never closed it");
  }
  return tables::Container::parquet;
}

tables::Container arrow_container(const Probe& probe) {
  const std::string& path = probe.file->path();
  if (probe.head.starts_with(kStreamMarker)) return tables::Container::arrow_stream;
  if (!probe.head.starts_with(kArrowMagic)) refuse(path, "this is no Arrow file or stream, nor Feather version 2");
  if (!ends_with_magic(*probe.file, kArrowMagic)) {
    refuse(path, "this Arrow file has no footer: it is truncated, or its writer never closed it");
  }
  return tables::Container::arrow_file;
}

struct TableFormat {
  const char* name;
  tables::Container (*container)(const Probe&);

  [[nodiscard]] std::unique_ptr<tables::Table> open(const Probe& probe) const {
    const tables::Container kind = container(probe);
    const tables::Library& library = arrow_library(probe.file->path(), name);
    return through_arrow(*probe.file,
                         [&] { return library.open(std::filesystem::absolute(probe.file->path()), kind); });
  }
};

constexpr TableFormat kParquet = {"Parquet", parquet_container};
constexpr TableFormat kArrow = {"Arrow", arrow_container};

template <const TableFormat& kFormat>
std::unique_ptr<Matrix> open_table(const Probe& probe, const InputOptions& options) {
  const auto table = kFormat.open(probe);
  MatrixInfo info = describe(probe, kFormat.name);
  info.files = {probe.file};
  // The writer of an empty shard often did not know the types, or even the columns.
  if (table->rows == 0) return empty_matrix(std::move(info));
  const TableChoice choice = choose_from_table(*table, options, info);
  if (choice.id) info.ids = table->ids(*choice.id);
  return table_matrix(std::move(info), *table, choice.values, options);
}

template <const TableFormat& kFormat>
std::vector<ArrayInfo> list_table(const Probe& probe, const InputOptions& /*options*/) {
  return list_columns(*kFormat.open(probe));
}

}  // namespace

bool is_table(const std::string& path) {
  const std::string name = lower_case(base_name(path));
  if (name.find('.') != std::string::npos) return is_named_parquet(name) || is_named_arrow(name);
  return std::filesystem::is_regular_file(path) && starts_as_parquet(Probe(std::make_shared<const File>(path)));
}

Format parquet_format() { return {kParquet.name, recognise_parquet, open_table<kParquet>, list_table<kParquet>}; }
Format arrow_format() { return {kArrow.name, recognise_arrow, open_table<kArrow>, list_table<kArrow>}; }

}  // namespace flashkmeans::io
