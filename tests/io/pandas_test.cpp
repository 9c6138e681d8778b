// Frames laid out as pandas' to_hdf does it.
#include <array>
#include <cstddef>

#include "io/fixtures.hpp"
#include "io/hdf5/pickle.hpp"
#include "io/text.hpp"

namespace flashkmeans::io::testing {
namespace {

using hdf5::check;

/// The frame has the columns length, mass, when, ok and depth, of which `when` holds dates.
class PandasFrame : public InputTest {
 protected:
  static Handle add_frame(hid_t file, const char* kind) {
    Handle group(H5Gcreate2(file, "df", H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT));
    set_attribute(group, "pandas_type", kind);
    return group;
  }

  static Handle add_raw(hid_t group, const std::string& name, const DatasetSpec& spec, const void* bytes) {
    Handle dataset = add_dataset(group, name, spec);
    check(H5Dwrite(dataset, spec.type, H5S_ALL, H5S_ALL, H5P_DEFAULT, bytes), name);
    return dataset;
  }

  static void add_labels(hid_t group, const std::string& name, const Paths& labels) {
    constexpr size_t kLongest = 6;
    const Handle type(H5Tcopy(H5T_C_S1));
    H5Tset_size(type, kLongest);
    std::string padded;
    for (const std::string& label : labels) padded += label + std::string(kLongest - label.size(), '\0');
    add_raw(group, name, {{labels.size()}, type}, padded.data());
  }

  [[nodiscard]] std::string save_fixed(double first_mass = 3000) const {
    const Handle group = add_frame(create_file(path("fixed.h5")), "frame");
    set_attribute(group, "nblocks", 4);
    add_labels(group, "axis0", {"length", "mass", "when", "ok", "depth"});
    add_dataset(group, "axis1", {{2}, H5T_STD_I64LE}, {0, 1});
    add_labels(group, "block0_items", {"length", "depth"});
    add_dataset(group, "block0_values", {{2, 2}, H5T_IEEE_F32LE, {1, 1}}, {0.5, 1.5, 2.5, 3.5});
    add_labels(group, "block1_items", {"mass"});
    add_dataset(group, "block1_values", {{2, 1}, H5T_STD_I64LE}, {first_mass, 4000});
    add_labels(group, "block2_items", {"ok"});
    add_raw(group, "block2_values", {{2, 1}, H5T_STD_B8LE}, "\1\0");
    add_labels(group, "block3_items", {"when"});
    set_attribute(add_dataset(group, "block3_values", {{2, 1}, H5T_STD_I64LE}, {1e18, 2e18}), "value_type",
                  "datetime64[ns]");
    return path("fixed.h5");
  }

  [[nodiscard]] std::string save_table() const {
    struct Row {
      int64_t index;
      std::array<float, 2> floats;
      int64_t when;
      int64_t mass;
      uint8_t ok;
    };
    const std::array<Row, 2> rows = {{{0, {0.5, 1.5}, INT64_MAX, 3000, 1}, {1, {2.5, 3.5}, INT64_MAX, 4000, 0}}};
    const auto block = [](hid_t type, hsize_t width) { return Handle(H5Tarray_create2(type, 1, &width)); };
    const Handle record(H5Tcreate(H5T_COMPOUND, sizeof(Row)));
    H5Tinsert(record, "index", offsetof(Row, index), H5T_NATIVE_INT64);
    H5Tinsert(record, "values_block_0", offsetof(Row, floats), block(H5T_NATIVE_FLOAT, 2));
    H5Tinsert(record, "values_block_1", offsetof(Row, when), block(H5T_NATIVE_INT64, 1));
    H5Tinsert(record, "mass", offsetof(Row, mass), H5T_NATIVE_INT64);
    H5Tinsert(record, "values_block_2", offsetof(Row, ok), block(H5T_NATIVE_B8, 1));
    const Handle group = add_frame(create_file(path("table.h5")), "frame_table");
    set_attribute(group, "non_index_axes",
                  "(lp0\n(I1\n(lp1\nVlength\np2\naVmass\np3\naVwhen\np4\naVok\np5\naVdepth\np6\natp7\na.");
    const Handle table = add_raw(group, "table", {{2}, record, {16}, {H5S_UNLIMITED}}, rows.data());
    set_attribute(table, "values_block_0_kind", "(lp0\nVlength\np1\naVdepth\np2\na.");
    set_attribute(table, "values_block_1_kind", "(lp0\nVwhen\np1\na.");
    set_attribute(table, "values_block_1_dtype", "datetime64[ns]");
    set_attribute(table, "values_block_2_kind", "(lp0\nVok\np1\na.");
    return path("table.h5");
  }

  static std::unique_ptr<Input> open_columns(const std::string& file, const std::string& keep) {
    InputOptions options;
    options.columns.keep = keep;
    return open_input(Paths{file}, options);
  }

  const Values numbers_ = {0.5, 3000, 1, 1.5, 2.5, 4000, 0, 3.5};
};

TEST_F(PandasFrame, AllBlocksAreReadInTheOrderOfTheColumns) {
  for (const std::string& file : {save_fixed(), save_table()}) {
    const auto input = open(file);
    expect_values(*input, numbers_);
    EXPECT_EQ(input->column_names(), (Paths{"length", "mass", "ok", "depth"}));
    EXPECT_TRUE(mentions(input->notes(), "dates or categories: column 3 (\"when\")"));
    EXPECT_EQ(list_contents(Paths{file}).at(0).arrays.at(0).shape, (std::vector<int64_t>{2, 4}));
    expect_values(*open(file, "df"), numbers_);
    expect_values(*open_columns(file, "depth,1"), {1.5, 0.5, 3.5, 2.5});
    EXPECT_EQ(open_columns(file, "depth")->type(), DType::f32);
    EXPECT_TRUE(mentions(failure_of([&] { open_columns(file, "when"); }), "cannot be clustered"));
  }
  expect_values(*open(path("table.h5"), "df/table"), numbers_);
  expect_values(*open(path("fixed.h5"), "df/block0_values"), {0.5, 1.5, 2.5, 3.5});
}

TEST_F(PandasFrame, AColumnOfIntegersMayBeTheIds) {
  InputOptions options;
  options.id_column = "mass";
  for (const auto& [file, first] : {std::pair(save_fixed(-0x1p60), "-1152921504606846976"), {save_table(), "3000"}}) {
    const auto input = open_input(Paths{file}, options);
    expect_values(*input, {0.5, 1, 1.5, 2.5, 0, 3.5});
    EXPECT_EQ(input->id_texts(std::array<int64_t, 2>{0, 1}), (Paths{first, "4000"}));
  }
  options.id_column = "depth";
  EXPECT_TRUE(mentions(failure_of([&] { open_input(Paths{path("table.h5")}, options); }), "must be integers"));
}

TEST_F(PandasFrame, FaultsAreNamed) {
  EXPECT_TRUE(mentions(refusal({save_fixed(0x1p60)}), "row 0, column 1 (\"mass\") is too large"));
  H5Ldelete(Handle(H5Fopen(path("fixed.h5").c_str(), H5F_ACC_RDWR, H5P_DEFAULT)), "df/block1_values", H5P_DEFAULT);
  EXPECT_TRUE(mentions(refusal({path("fixed.h5")}), "block1_values"));
  add_dataset(Handle(H5Fopen(path("fixed.h5").c_str(), H5F_ACC_RDWR, H5P_DEFAULT)), "df/block1_values", {{3, 1}},
              {1, 2, 3});
  EXPECT_TRUE(mentions(refusal({path("fixed.h5")}), "does not fit the rest"));
}

TEST(Pickle, GivesPlainLabelsOrNothing) {
  const std::string pickle = "(lp0\n(Vgr\xf6\\u70b9\np1\nI7\ntp2\na(g1\nL8L\ntp3\naF0.5\na.";
  EXPECT_EQ(hdf5::pickled_scalars(pickle), (Paths{"grö点", "7", "grö点", "8", "0.5"}));
  for (size_t size = 0; size < pickle.size(); ++size) EXPECT_EQ(hdf5::pickled_scalars(pickle.substr(0, size)), Paths{});
  EXPECT_EQ(hdf5::pickled_scalars("(lp0\nVa\np1\nacnumpy\ndtype\np2\na."), Paths{});
}

}  // namespace
}  // namespace flashkmeans::io::testing
