#include "io/hdf5/conventions.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/element.hpp"
#include "io/gather.hpp"
#include "io/text.hpp"

namespace flashkmeans::io::hdf5 {
namespace {

constexpr double kUnbounded = std::numeric_limits<double>::infinity();

struct Packing {
  double scale = 1;
  double offset = 0;
  std::vector<double> missing;
  double least = -kUnbounded;  ///< Stored values outside this range are missing too.
  double most = kUnbounded;

  [[nodiscard]] bool changes_values() const { return scale != 1 || offset != 0; }
  [[nodiscard]] bool marks_values() const { return !missing.empty() || least > -kUnbounded || most < kUnbounded; }
  [[nodiscard]] bool is_invalid(double stored) const { return stored < least || stored > most; }
  [[nodiscard]] bool is_marker(double stored) const { return std::ranges::find(missing, stored) != missing.end(); }
};

class UnpackedMatrix final : public Matrix {
 public:
  UnpackedMatrix(std::unique_ptr<Matrix> stored, Packing packing, bool skips_missing)
      : Matrix(stored->info),
        stored_(std::move(stored)),
        packing_(std::move(packing)),
        type_(packing_.changes_values() ? DType::f64 : exact_type(info.element.scalar)),
        skips_missing_(skips_missing) {
    if (skips_missing && size_of(type_) == 1) type_ = DType::f32;  // A byte has no NaN.
    info.element = element_of(type_);
    if (packing_.changes_values()) {
      info.notes.push_back(concat("values are unpacked as stored * ", packing_.scale, " + ", packing_.offset,
                                  ", by the attributes scale_factor and add_offset"));
    }
  }

  void read(int64_t first, int64_t count, void* out) const override {
    read_as(*stored_, first, count, type_, out);
    auto* values = static_cast<std::byte*>(out);
    with_element(type_, [&]<class T>(T value) {
      for (int64_t i = 0; packing_.marks_values() && i < count * info.dims; ++i) {
        memcpy(&value, values + i * sizeof(T), sizeof(T));
        const double stored = to_double(value);
        if (!packing_.is_marker(stored) && !packing_.is_invalid(stored)) continue;
        if (!skips_missing_) refuse_missing(first * info.dims + i, stored);
        memset(values + i * sizeof(T), 0xff, sizeof(T));  // NaN, in every floating-point type.
      }
    });
    if (!packing_.changes_values()) return;
    for (int64_t i = 0; i < count * info.dims; ++i) {
      double value = 0;
      memcpy(&value, values + i * sizeof(double), sizeof(double));
      value = value * packing_.scale + packing_.offset;
      memcpy(values + i * sizeof(double), &value, sizeof(double));
    }
  }

 private:
  [[noreturn]] void refuse_missing(int64_t index, double stored) const {
    refuse(info.path, "row ", index / info.dims, ", column ", index % info.dims, " of dataset ", info.dataset,
           " is missing: it holds ", stored,
           packing_.is_marker(stored) ? ", the _FillValue or missing_value"
                                      : ", outside its valid_range, valid_min or valid_max",
           "; fill it in, or leave such rows out with --missing skip");
  }

  std::unique_ptr<Matrix> stored_;
  Packing packing_;
  DType type_;
  bool skips_missing_;
};

double packing_number(const Dataset& dataset, const char* name, double otherwise) {
  if (H5Aexists(dataset.id, name) <= 0) return otherwise;
  const auto number = number_attribute(dataset.id, name);
  if (!number)
    refuse(dataset.subject(), "its attribute ", name, " is not one number, so its values cannot be unpacked");
  return *number;
}

/// netCDF marks what was never written with a default that it records only as HDF5's fill value.
std::optional<double> netcdf_default_fill(const Dataset& dataset, Element element) {
  H5D_fill_value_t status = H5D_FILL_VALUE_UNDEFINED;
  H5Pfill_value_defined(dataset.properties, &status);
  const bool is_netcdf = H5Aexists_by_name(dataset.id, "/", "_NCProperties", H5P_DEFAULT) > 0 ||
                         H5Aexists(dataset.id, "_Netcdf4Coordinates") > 0;
  double fill = 0;
  if (!is_netcdf || status != H5D_FILL_VALUE_USER_DEFINED || element.size() == 1 ||
      H5Pget_fill_value(dataset.properties, H5T_NATIVE_DOUBLE, &fill) < 0 || fill == 0) {
    return std::nullopt;
  }
  return fill;
}

bool is_marked_unsigned(const Dataset& dataset) {
  return lower_case(text_attribute(dataset.id, "_Unsigned").value_or("")) == "true" &&
         H5Tget_class(dataset.type) == H5T_INTEGER && H5Tget_sign(dataset.type) == H5T_SGN_2;
}

/// An attribute's number, as the dataset would hold it.
double as_stored(const Dataset& dataset, Element element, double number) {
  if (element.scalar == Scalar::f32) return static_cast<float>(number);
  return number < 0 && is_marked_unsigned(dataset) ? number + std::ldexp(1.0, 8 * element.size()) : number;
}

/// The limits are of the stored values, unless they are floats beside packed integers.
void read_valid_range(const Dataset& dataset, Packing& packing, MatrixInfo& info) {
  const auto has = [&](const char* name) { return H5Aexists(dataset.id, name) > 0; };
  const char* name = has("valid_range") ? "valid_range" : has("valid_min") ? "valid_min" : "valid_max";
  if (!has(name)) return;
  const auto limit = [&](const char* end, double otherwise) {
    return has(end) ? number_attribute(dataset.id, end).value_or(NAN) : otherwise;
  };
  std::vector<double> range = has("valid_range")
                                  ? numbers_attribute(dataset.id, name)
                                  : std::vector{limit("valid_min", -kUnbounded), limit("valid_max", kUnbounded)};
  const Handle type(H5Aget_type(Handle(H5Aopen(dataset.id, name, H5P_DEFAULT))));
  const bool is_unpacked =
      packing.changes_values() && H5Tget_class(dataset.type) == H5T_INTEGER && H5Tget_class(type) == H5T_FLOAT;
  for (double& end : range) {
    end = is_unpacked ? std::round((end - packing.offset) / packing.scale) : as_stored(dataset, info.element, end);
  }
  if (is_unpacked && packing.scale < 0) std::ranges::reverse(range);
  if (range.size() != 2 || !(range[0] <= range[1])) {
    info.notes.push_back(concat("the attribute ", name, " gives no range of numbers, and is ignored"));
    return;
  }
  if (is_unpacked) info.notes.push_back(concat(name, " has a floating-point type, so it limits the unpacked values"));
  packing.least = range[0];
  packing.most = range[1];
}

}  // namespace

bool is_loom_file(hid_t object) {
  const auto has = [&](const char* name) { return H5Lexists(object, name, H5P_DEFAULT) > 0; };
  return has("/matrix") && ((has("/row_attrs") && has("/col_attrs")) ||
                            H5Aexists_by_name(object, "/", "LOOM_SPEC_VERSION", H5P_DEFAULT) > 0);
}

const char* why_transposed(const Dataset& dataset) {
  if (H5Aexists(dataset.id, "MATLAB_class") > 0) {
    return "rows are those of the MATLAB matrix, which is stored transposed";
  }
  const bool is_from_octave =
      dataset.name.ends_with("/value") && dataset.extent.size() > 1 &&
      H5Aexists_by_name(dataset.id, folder_of(dataset.name).c_str(), "OCTAVE_NEW_FORMAT", H5P_DEFAULT) > 0;
  if (is_from_octave) return "rows are those of the Octave matrix, which is stored transposed";
  const bool is_genes_by_cells =
      (dataset.name == "/matrix" || dataset.name.starts_with("/layers/")) && is_loom_file(dataset.id);
  return is_genes_by_cells ? "rows are the cells; a loom file stores genes x cells" : nullptr;
}

CellType cell_type(const Dataset& dataset) {
  CellType cell = describe_type(dataset.type);
  const std::string matlab_class = text_attribute(dataset.id, "MATLAB_class").value_or("");
  const bool is_number = matlab_class == "double" || matlab_class == "single" || matlab_class == "logical" ||
                         parse_scalar(matlab_class).has_value();
  if (!matlab_class.empty() && !is_number) return {"MATLAB " + matlab_class, std::nullopt, {}, false};
  if (H5Aexists(dataset.id, "MATLAB_empty") > 0) return {"empty MATLAB array", std::nullopt, {}, false};
  if (cell.element && !cell.converted && is_marked_unsigned(dataset)) {
    cell.element->scalar = parse_scalar(concat("u", 8 * cell.element->size())).value_or(cell.element->scalar);
    cell.name = cell.element->name();
  }
  return cell;
}

std::unique_ptr<Matrix> apply_netcdf_attributes(const Dataset& dataset, std::unique_ptr<Matrix> stored,
                                                bool skips_missing) {
  if (dataset.layout == H5D_VIRTUAL && is_marked_unsigned(dataset)) {
    refuse(dataset.subject(), "a virtual dataset cannot be marked _Unsigned");
  }
  const Element element = stored->info.element;
  Packing packing{packing_number(dataset, "scale_factor", 1), packing_number(dataset, "add_offset", 0),
                  numbers_attribute(dataset.id, "missing_value")};
  auto fill = number_attribute(dataset.id, "_FillValue");
  if (!fill) fill = netcdf_default_fill(dataset, element);
  if (fill) packing.missing.push_back(*fill);
  std::erase_if(packing.missing, [](double marker) { return !std::isfinite(marker); });  // The engine refuses those.
  for (double& marker : packing.missing) marker = as_stored(dataset, element, marker);
  read_valid_range(dataset, packing, stored->info);
  if (!packing.marks_values() && !packing.changes_values()) return stored;
  return std::make_unique<UnpackedMatrix>(std::move(stored), std::move(packing), skips_missing);
}

std::unique_ptr<Matrix> open_field(const Dataset& dataset, const Field& field, MatrixInfo info) {
  if (info.rows == 0) return empty_matrix(std::move(info));
  const int64_t size = info.element.size();
  if (dataset.extent.size() != 1 || field.offset < 0 ||
      field.offset > static_cast<int64_t>(H5Tget_size(dataset.type)) - info.dims * size) {
    refuse(dataset.subject(), "a field of a compound type can only be read from a 1-D dataset of records");
  }
  const std::shared_ptr<const Matrix> records = open_bytes(dataset, info, 0);
  info.layout = records->info.layout;
  std::ranges::copy(records->info.notes, std::back_inserter(info.notes));
  std::vector<StoredColumn> columns(info.dims);
  for (int64_t i = 0; i < info.dims; ++i) columns[i] = {records, field.offset + i * size, info.element};
  return gather_columns(std::move(info), columns);
}

}  // namespace flashkmeans::io::hdf5
