// Which dataset is meant, and what its types and attributes say.
#include <array>

#include "io/fixtures.hpp"

namespace flashkmeans::io::testing {
namespace {

using hdf5::check;
using Hdf5Meaning = InputTest;

Handle short_float(size_t exponent_bits, size_t mantissa_bits) {
  Handle type(H5Tcopy(H5T_IEEE_F32LE));
  H5Tset_fields(type, exponent_bits + mantissa_bits, mantissa_bits, exponent_bits, 0, mantissa_bits);
  H5Tset_precision(type, 1 + exponent_bits + mantissa_bits);
  H5Tset_size(type, 2);
  H5Tset_ebias(type, (size_t{1} << (exponent_bits - 1)) - 1);
  return type;
}

void write_raw(hid_t dataset, hid_t type, const void* bytes) {
  check(H5Dwrite(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, bytes), "write");
}

TEST_F(Hdf5Meaning, EachNumberTypeBecomesTheNarrowestExactOne) {
  const Handle half = short_float(5, 10);
  const Handle bfloat = short_float(8, 7);
  const Handle unusual = short_float(6, 9);
  const std::vector<std::pair<hid_t, DType>> cases = {
      {H5T_STD_U8LE, DType::u8},   {H5T_STD_I8BE, DType::i8},    {half, DType::f16},
      {bfloat, DType::bf16},       {H5T_IEEE_F32BE, DType::f32}, {H5T_IEEE_F64BE, DType::f64},
      {H5T_STD_I16LE, DType::f32}, {H5T_STD_U16BE, DType::f32},  {H5T_STD_I32BE, DType::f64},
      {H5T_STD_U32LE, DType::f64}, {H5T_STD_I64LE, DType::f64},  {H5T_STD_U64BE, DType::f64},
      {unusual, DType::f64}};
  for (const auto& [stored, type] : cases) {
    Values values = values_;
    for (double& value : values) value += H5Tget_sign(stored) == H5T_SGN_NONE ? 150 : -50;
    const auto input = open(save("a.h5", {shape_, stored}, values));
    EXPECT_EQ(input->type(), type) << input->stored_type();
    expect_values(*input, values);
  }
}

TEST_F(Hdf5Meaning, AnIntegerBeyond2To53IsRefusedByRow) {
  Values values = values_;
  values[41 * kDims + 2] = 0x1p53 + 2;
  EXPECT_TRUE(
      mentions(refusal({save("a.h5", {shape_, H5T_STD_I64LE}, values)}), "a.h5: row 41, column 2 is too large"));
}

TEST_F(Hdf5Meaning, OnlyBoolIsANumericEnumeration) {
  for (const bool is_bool : {true, false}) {
    const Handle type(H5Tenum_create(H5T_NATIVE_INT8));
    const std::vector<int8_t> stored = {0, 1, 1, 0};
    H5Tenum_insert(type, is_bool ? "FALSE" : "RED", stored.data());
    H5Tenum_insert(type, is_bool ? "TRUE" : "BLUE", &stored[1]);
    write_raw(add_dataset(create_file(path("a.h5")), "data", {{2, 2}, type}), type, stored.data());
    if (is_bool) {
      expect_values(*open(path("a.h5")), {0, 1, 1, 0});
    } else {
      EXPECT_TRUE(mentions(refusal({path("a.h5")}), "enumeration"));
    }
  }
}

TEST_F(Hdf5Meaning, ArraysAndUniformRecordsAreRows) {
  const Handle array(H5Tarray_create2(H5T_NATIVE_DOUBLE, 1, &kDims));
  const Handle record(H5Tcreate(H5T_COMPOUND, kDims * sizeof(double)));
  for (size_t i = 0; i < kDims; ++i)
    H5Tinsert(record, std::to_string(i).c_str(), i * sizeof(double), H5T_NATIVE_DOUBLE);
  for (const hid_t type : {hid_t{array}, hid_t{record}}) {
    for (const Shape& chunks : {Shape{}, Shape{16}}) {
      write_raw(add_dataset(create_file(path("a.h5")), "data", {{kRows}, type, chunks}), type, values_.data());
      expect_values(*open(path("a.h5")), values_);
    }
  }
}

TEST_F(Hdf5Meaning, AnArrayFieldOfRecordsIsAMatrix) {
  constexpr size_t kRowBytes = kDims * sizeof(double);
  const Handle array(H5Tarray_create2(H5T_NATIVE_DOUBLE, 1, &kDims));
  const Handle record(H5Tcreate(H5T_COMPOUND, 1 + kRowBytes));
  H5Tinsert(record, "id", 0, H5T_NATIVE_UINT8);
  H5Tinsert(record, "vector", 1, array);
  std::string bytes;
  for (size_t row = 0; row < kRows; ++row)
    bytes.append("?").append(reinterpret_cast<const char*>(&values_[row * kDims]), kRowBytes);
  write_raw(add_dataset(create_file(path("a.h5")), "table", {{kRows}, record, {16}, {}, H5Pset_shuffle}), record,
            bytes.data());
  for (const char* name : {"", "table", "table/vector"}) {
    const auto input = open(path("a.h5"), name);
    EXPECT_EQ(input->dataset(), "/table/vector");
    expect_values(*input, values_);
  }
}

TEST_F(Hdf5Meaning, OtherTypesAndShapesAreRefused) {
  const Handle complex(H5Tcreate(H5T_COMPOUND, 8));
  H5Tinsert(complex, "r", 0, H5T_NATIVE_FLOAT);
  H5Tinsert(complex, "i", 4, H5T_NATIVE_FLOAT);
  const Handle mixed(H5Tcreate(H5T_COMPOUND, 8));
  H5Tinsert(mixed, "id", 0, H5T_NATIVE_INT32);
  H5Tinsert(mixed, "x", 4, H5T_NATIVE_FLOAT);
  const Handle ragged(H5Tvlen_create(H5T_NATIVE_FLOAT));
  const std::vector<std::pair<DatasetSpec, const char*>> cases = {{{shape_, complex}, "complex"},
                                                                  {{{kRows}, mixed}, "compound"},
                                                                  {{{kRows}, ragged}, "variable-length"},
                                                                  {{shape_, H5T_C_S1}, "string"},
                                                                  {{{kRows}}, "1-D"},
                                                                  {{{0, kDims}}, "no rows"},
                                                                  {{{kRows, 0}}, "no columns"},
                                                                  {{{2, 65537}}, "65536 dimensions"},
                                                                  {{{hsize_t{1} << 41, 2}}, "2^40 rows"}};
  for (const auto& [spec, cause] : cases) EXPECT_TRUE(mentions(refusal({save("a.h5", spec, {})}), cause));
}

TEST_F(Hdf5Meaning, FurtherAxesAreFlattenedWithANote) {
  const auto input = open(save("a.h5", {{kRows, 2, 3}}, values_));
  EXPECT_TRUE(mentions(input->notes(), "read as 50 rows of 6"));
  expect_values(*input, values_);
}

TEST_F(Hdf5Meaning, TheOnlyMatrixIsFoundAmongClutter) {
  {
    const Handle file = create_file(path("a.h5"));
    add_dataset(file, "größe/run/vectors", {shape_}, values_);
    add_dataset(file, "labels", {{kRows, 1}}, Values(kRows));
    add_dataset(file, "ids", {{kRows}}, Values(kRows));
    H5Lcreate_hard(file, "/", file, "größe/cycle", H5P_DEFAULT, H5P_DEFAULT);
    H5Lcreate_soft("/größe/run/vectors", file, "größe/run/zalias", H5P_DEFAULT, H5P_DEFAULT);
    H5Lcreate_soft("/removed", file, "dead", H5P_DEFAULT, H5P_DEFAULT);
    H5Lcreate_external("absent.h5", "/data", file, "far", H5P_DEFAULT, H5P_DEFAULT);
    H5Lcreate_external("a.h5", "/", file, "self", H5P_DEFAULT, H5P_DEFAULT);
  }
  const auto input = open(path("a.h5"));
  EXPECT_TRUE(mentions(input->notes(), "using dataset /größe/run/vectors"));
  expect_values(*input, values_);
  expect_values(*open(path("a.h5"), "größe/run/zalias"), values_);
  EXPECT_EQ(list_contents(Paths{path("a.h5")}).at(0).arrays.size(), 5);
  EXPECT_TRUE(mentions(refusal({path("a.h5")}, "far"), "broken link to /data in absent.h5"));
  EXPECT_TRUE(mentions(refusal({path("a.h5")}, "größe"), "is a group"));
  EXPECT_TRUE(mentions(refusal({path("a.h5")}, "no/such"), "/größe/run/vectors  50 x 6 float32"));
}

TEST_F(Hdf5Meaning, AnExternalLinkIsReadFromItsOwnFile) {
  for (const Shape& chunks : {Shape{}, Shape{16, 4}}) {
    save("parts/b.h5", {shape_, H5T_IEEE_F32LE, chunks}, values_);
    H5Lcreate_external("parts/b.h5", "/data", create_file(path("a.h5")), "far", H5P_DEFAULT, H5P_DEFAULT);
    const auto input = open(path("a.h5"));
    expect_values(*input, values_);
    EXPECT_TRUE(input->depends_on(path("a.h5")) && input->depends_on(path("parts/b.h5")));
  }
}

TEST_F(Hdf5Meaning, SeveralMatricesNeedAConventionOrAName) {
  const auto write = [&](const Paths& names) {
    const Handle file = create_file(path("a.h5"));
    for (const std::string& name : names) add_dataset(file, name, {shape_}, values_);
    return path("a.h5");
  };
  EXPECT_EQ(open(write({"test", "train", "distances"}))->dataset(), "/train");
  EXPECT_EQ(open(write({"X", "obsm/X_pca"}))->dataset(), "/X");
  EXPECT_EQ(open(write({"sample", "centroids"}), "", Role::centroids)->dataset(), "/centroids");
  EXPECT_TRUE(mentions(refusal({write({"image", "text"})}), "--dataset:\n  /image  50 x 6 float32\n  /text"));
  EXPECT_TRUE(mentions(refusal({write({})}), "no dataset"));

  write({"X/data", "X/indices", "X/indptr", "obsm/X_pca"});
  EXPECT_TRUE(mentions(refusal({path("a.h5")}), "sparse"));
  EXPECT_TRUE(mentions(refusal({path("a.h5")}, "X"), "sparse"));
  expect_values(*open(path("a.h5"), "obsm/X_pca"), values_);
}

TEST_F(Hdf5Meaning, WeightsMayLieEitherWay) {
  const Values weights = sample_values(kRows);
  for (const DatasetSpec& spec : {DatasetSpec{{kRows}},
                                  {{kRows, 1}},
                                  {{1, kRows}},
                                  {{kRows}, H5T_STD_I32LE, {7}},
                                  {{1, kRows}, H5T_IEEE_F32LE, {1, 7}}}) {
    const auto input = open(save("w.h5", spec, weights), "", Role::weights);
    EXPECT_EQ(input->dims(), 1);
    expect_values(*input, weights);
  }
  EXPECT_TRUE(
      mentions(failure_of([&] { open(save("w.h5", {shape_}, values_), "", Role::weights); }), "one value a row"));
}

TEST_F(Hdf5Meaning, MatlabTextIsNoCandidate) {
  {
    const Handle file = create_file(path("a.mat"), {.user_block = 512});
    set_attribute(add_dataset(file, "A", {{kDims, kRows}}, transposed(values_, kRows)), "MATLAB_class", "single");
    set_attribute(add_dataset(file, "names", {shape_, H5T_STD_U16LE}, values_), "MATLAB_class", "char");
    add_dataset(file, "#refs#/a", {shape_}, values_);
  }
  expect_values(*open(path("a.mat")), values_);
}

TEST_F(Hdf5Meaning, NetcdfValuesAreUnpacked) {
  Values stored = values_;
  for (double& value : stored) value = (value - 50) * 4;
  {
    const Handle dataset = add_dataset(create_file(path("a.nc")), "v", {shape_, H5T_STD_I16LE}, stored);
    set_attribute(dataset, "scale_factor", 0.25);
    set_attribute(dataset, "add_offset", 50);
    set_attribute(dataset, "_FillValue", -999);
  }
  expect_values(*open(path("a.nc")), values_);

  set_attribute(add_dataset(create_file(path("b.nc")), "v", {{1, 2}, H5T_STD_I8LE}, {-2, 3}), "_Unsigned", "true");
  expect_values(*open(path("b.nc")), {254, 3});
}

TEST_F(Hdf5Meaning, NetcdfGapsAreRefusedByRow) {
  constexpr double kMarker = 1e20;  // Not a float32, as in many real files.
  Values stored = values_;
  stored[17 * kDims + 4] = kMarker;
  for (const char* attribute : {"_FillValue", "missing_value"}) {
    set_attribute(add_dataset(create_file(path("a.nc")), "v", {shape_}, stored), attribute, kMarker);
    EXPECT_TRUE(mentions(refusal({path("a.nc")}), "row 17, column 4 of dataset /v is missing"));
  }
  {
    const Handle file = create_file(path("a.nc"));
    const auto fill = [&](hid_t properties) { H5Pset_fill_value(properties, H5T_NATIVE_DOUBLE, &kMarker); };
    set_attribute(file, "_NCProperties", "version=2");
    write_rows(add_dataset(file, "v", {shape_, H5T_IEEE_F32LE, {}, {}, fill}), shape_, 0, 40, values_);
  }
  EXPECT_TRUE(mentions(refusal({path("a.nc")}), "row 40, column 0"));
}

TEST_F(Hdf5Meaning, NetcdfValuesOutsideTheValidRangeAreRefused) {
  using Limits = std::vector<std::pair<const char*, Values>>;
  const auto write = [&](hid_t type, hid_t limit_type, const Limits& limits, const Values& values, double scale = 1) {
    const Handle dataset = add_dataset(create_file(path("a.nc")), "v", {{2, 2}, type}, values);
    for (const auto& [name, numbers] : limits) set_attribute(dataset, name, numbers, limit_type);
    set_attribute(dataset, "scale_factor", scale);
    return path("a.nc");
  };
  constexpr const char* kOutside = "row 1, column 0 of dataset /v is missing: it holds";
  const Limits range = {{"valid_range", {-50, 60}}};
  for (const Limits& limits : {range, Limits{{"valid_min", {-50}}, {"valid_max", {60}}}}) {
    expect_values(*open(write(H5T_IEEE_F32LE, H5T_IEEE_F32LE, limits, {-50, 60, 1, 2})), {-50, 60, 1, 2});
    for (const double value : {-51, 61}) {
      EXPECT_TRUE(mentions(refusal({write(H5T_STD_I16LE, H5T_STD_I16LE, limits, {1, 2, value, 3}, 0.5)}), kOutside));
    }
  }
  EXPECT_TRUE(mentions(refusal({write(H5T_STD_U8LE, H5T_STD_U8LE, {{"valid_max", {9}}}, {1, 2, 10, 3})}), kOutside));
  InputOptions skipping;
  skipping.skip_missing = true;
  expect_values(*open_input(Paths{path("a.nc")}, skipping), {1, 2});
  InputOptions second_column;
  second_column.columns.keep = "2";
  expect_values(*open_input(Paths{path("a.nc")}, second_column), {2, 3});
  expect_values(*open(write(H5T_IEEE_F32LE, H5T_IEEE_F64LE, {{"valid_max", {0.1}}}, Values(4, 0.1))), Values(4, 0.1F));

  // Floats beside packed integers limit the unpacked values.
  expect_values(*open(write(H5T_STD_I16LE, H5T_IEEE_F32LE, range, {-120, 100, 2, 4}, -0.5)), {60, -50, -1, -2});
  EXPECT_TRUE(mentions(refusal({write(H5T_STD_I16LE, H5T_IEEE_F32LE, range, {1, 2, 31, 3}, 2)}), kOutside));
  EXPECT_TRUE(mentions(open(write(H5T_STD_I8LE, H5T_STD_I8LE, {{"valid_range", {9}}}, Values(4)))->notes(), "ignored"));
}

TEST_F(Hdf5Meaning, TheRowsOfALoomFileAreItsCells) {
  {
    const Handle file = create_file(path("a.loom"));
    add_dataset(file, "matrix", {{kDims, kRows}, H5T_IEEE_F32LE, {4, 16}, {}, H5Pset_shuffle},
                transposed(values_, kRows));
    add_dataset(file, "layers/spliced", {{kDims, kRows}}, transposed(values_, kRows));
    add_dataset(file, "row_attrs/length", {{kDims}}, Values(kDims));
    add_dataset(file, "col_attrs/CellID", {{kRows}, H5T_STD_I32LE}, Values(kRows, 7));
    add_dataset(file, "col_attrs/pca", {shape_}, values_);
  }
  for (const char* name : {"", "matrix", "layers/spliced", "col_attrs/pca"}) {
    expect_values(*open(path("a.loom"), name), values_);
  }
  EXPECT_TRUE(mentions(open(path("a.loom"))->notes(), "genes x cells"));
  EXPECT_EQ(open(path("a.loom"))->id_texts(std::array{int64_t{49}}), Paths{"7"});
}

TEST_F(Hdf5Meaning, AnOctaveMatrixKeepsItsRows) {
  {
    const Handle file = create_file(path("a.h5"));
    add_dataset(file, "A/value", {{kDims, kRows}}, transposed(values_, kRows));
    set_attribute(Handle(H5Oopen(file, "A", H5P_DEFAULT)), "OCTAVE_NEW_FORMAT", 1);
  }
  expect_values(*open(path("a.h5")), values_);
}

TEST_F(Hdf5Meaning, FieldsOfRecordsNameTheColumns) {
  const Handle record(H5Tcreate(H5T_COMPOUND, 2 * sizeof(double)));
  H5Tinsert(record, "user_id", 0, H5T_NATIVE_DOUBLE);
  H5Tinsert(record, "mass", sizeof(double), H5T_NATIVE_DOUBLE);
  write_raw(add_dataset(create_file(path("a.h5")), "data", {{2}, record}), record, Values{1, 2, 3, 4}.data());
  EXPECT_TRUE(mentions(open(path("a.h5"))->notes(), "user_id"));
  InputOptions options;
  options.columns.names = {"mass", "user_id"};
  expect_values(*open_input(Paths{path("a.h5")}, options), {2, 1, 4, 3});
}

TEST_F(Hdf5Meaning, DeepNestingIsRefusedAtOnce) {
  std::string name;
  for (int depth = 0; depth < 300; ++depth) name += "g/";
  add_dataset(create_file(path("a.h5")), name + "data", {shape_}, values_);
  EXPECT_TRUE(mentions(refusal({path("a.h5")}), "nested beyond the limit of 128"));
  expect_values(*open(path("a.h5"), name + "data"), values_);

  Handle type(H5Tcopy(H5T_NATIVE_FLOAT));
  for (int depth = 0; depth < 40; ++depth) {
    Handle outer(H5Tcreate(H5T_COMPOUND, sizeof(float)));
    H5Tinsert(outer, "x", 0, type);
    type = std::move(outer);
  }
  EXPECT_TRUE(mentions(refusal({save("b.h5", {{kRows}, type}, {})}), "compound"));
}

}  // namespace
}  // namespace flashkmeans::io::testing
