// Every way in which HDF5 stores values, sound and damaged.
#include <lz4.h>
#include <unistd.h>
#include <zstd.h>

#include <algorithm>

#include <filesystem>

#include "base/random.hpp"
#include "io/fixtures.hpp"
#include "io/text.hpp"

namespace flashkmeans::io::testing {
namespace {

using hdf5::check;
using Hdf5Layout = InputTest;

constexpr std::string_view kSlowPath = "through the HDF5 library";
constexpr double kFill = 7;

void set_fill(hid_t properties) { H5Pset_fill_value(properties, H5T_NATIVE_DOUBLE, &kFill); }
void set_gzip(hid_t properties) { H5Pset_deflate(properties, 1); }

class Dice {
 public:
  explicit Dice(uint64_t seed) : random_{mix_bits(seed)} {}
  hsize_t below(hsize_t limit) { return random_.bits(throws_++) % limit; }
  bool one_in(hsize_t cases) { return below(cases) == 0; }
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }

 private:
  RandomStream random_;
  uint64_t throws_ = 0;
};

DatasetSpec random_chunking(Dice& dice) {
  DatasetSpec spec;
  spec.type = dice.pick({H5T_STD_U8LE, H5T_STD_I16BE, H5T_IEEE_F32LE, H5T_IEEE_F32BE, H5T_IEEE_F64LE, H5T_STD_U32LE});
  const size_t rank = dice.pick({2, 2, 2, 3, 4});
  for (size_t axis = 0; axis < rank; ++axis) {
    const hsize_t extent = 1 + dice.below(axis == 0 ? 90 : rank == 2 ? 40 : 5);
    const auto most = dice.pick<hsize_t>({extent, extent, extent + 9, H5S_UNLIMITED});
    spec.shape.push_back(extent);
    spec.max_shape.push_back(most);
    spec.chunks.push_back(std::min(most, dice.pick<hsize_t>({1, extent, 1 + dice.below(extent), extent + 3})));
  }
  spec.customise = [options = dice.below(256), filtered = dice.one_in(2)](hid_t properties) {
    set_fill(properties);
    if ((options & 3) == 0) H5Pset_alloc_time(properties, H5D_ALLOC_TIME_EARLY);
    if ((options & 4) != 0) H5Pset_attr_creation_order(properties, H5P_CRT_ORDER_TRACKED);
    if (!filtered) return;
    if ((options & 24) == 8) H5Pset_fletcher32(properties);  // netCDF's order.
    if ((options & 32) != 0) H5Pset_shuffle(properties);
    if ((options & 64) != 0) set_gzip(properties);
    if ((options & 24) == 16) H5Pset_fletcher32(properties);
  };
  return spec;
}

TEST_F(Hdf5Layout, AnyChunkingIsReadWithoutTheLibrary) {
  for (uint64_t seed = 0; seed < 400 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Dice dice(seed);
    const DatasetSpec spec = random_chunking(dice);
    const FileSpec file{dice.pick({H5F_LIBVER_EARLIEST, H5F_LIBVER_V18, H5F_LIBVER_V110, H5F_LIBVER_LATEST}),
                        dice.pick<hsize_t>({0, 0, 512, 4096})};
    const hsize_t unwritten = dice.one_in(3) ? dice.below(spec.shape[0]) : 0;
    const bool matlab = spec.shape.size() == 2 && dice.one_in(4);
    Values values = sample_values(cells(spec.shape), seed);
    std::fill_n(values.begin(), unwritten * (values.size() / spec.shape[0]), kFill);
    {
      const Handle dataset = add_dataset(create_file(path("a.h5"), file), "data", spec);
      write_rows(dataset, spec.shape, unwritten, spec.shape[0] - unwritten, values);
      if (matlab) set_attribute(dataset, "MATLAB_class", "double");
    }
    const auto input = open(path("a.h5"));
    EXPECT_FALSE(mentions(input->layout(), kSlowPath));
    expect_values(*input, matlab ? transposed(values, spec.shape[0]) : values);
  }
}

// An extensible array is paged only beyond 131,000 chunks.
TEST_F(Hdf5Layout, EveryKindOfIndexWorksWhenLarge) {
  const std::vector<std::tuple<H5F_libver_t, Shape, Shape>> cases = {
      {H5F_LIBVER_EARLIEST, {5000, 2}, {}},
      {H5F_LIBVER_V110, {5000, 2}, {}},
      {H5F_LIBVER_V110, {70000, 2}, {H5S_UNLIMITED, 2}},
      {H5F_LIBVER_V110, {5000, 2}, {5000, H5S_UNLIMITED}},
      {H5F_LIBVER_V110, {5000, 2}, {H5S_UNLIMITED, H5S_UNLIMITED}}};
  for (const auto& [version, shape, max_shape] : cases) {
    Values values = sample_values(cells(shape));
    std::fill(values.begin() + 2000, values.begin() + 6000, kFill);
    {
      const Handle dataset =
          add_dataset(create_file(path("a.h5"), {version}), "data", {shape, H5T_STD_U8LE, {1, 1}, max_shape, set_fill});
      for (hsize_t row = 0; row < shape[0]; row += 500) {
        if (row < 1000 || row >= 3000) write_rows(dataset, shape, row, 500, values);
      }
    }
    const auto input = open(path("a.h5"));
    EXPECT_EQ(input->layout(), "chunks of 1 x 1");
    EXPECT_TRUE(mentions(input->notes(), "4000 of its"));
    EXPECT_EQ(read_values(*input, 0, input->rows()), values);
  }
}

TEST_F(Hdf5Layout, TallColumnChunksAreReadInStrips) {
  const Shape shape = {40000, 40};
  const Values values = sample_values(cells(shape));
  const auto plain = open(save("a.h5", {shape, H5T_IEEE_F32LE, {30000, 1}}, values));
  EXPECT_LE(plain->preferred_rows(), 8192);
  EXPECT_LE(plain->read_overhead_bytes(), 2 << 20);
  expect_values(*plain, values);

  const auto checked = open(save("b.h5", {shape, H5T_IEEE_F64LE, {30000, 1}, {}, H5Pset_fletcher32}, values));
  EXPECT_EQ(checked->preferred_rows(), 30000);
  expect_values(*checked, values);

  set_attribute(add_dataset(create_file(path("c.mat")), "X", {{40, 40000}}, values), "MATLAB_class", "single");
  expect_values(*open(path("c.mat")), transposed(values, 40));
}

TEST_F(Hdf5Layout, ContiguousValuesMayStartAnywhere) {
  {
    const Handle file = create_file(path("a"), {.user_block = 1024});
    add_dataset(file, "flags", {{3}, H5T_STD_U8LE}, {1, 2, 3});
    add_dataset(file, "data", {shape_}, values_);
  }
  const auto input = open(path("a"));
  EXPECT_EQ(input->layout(), "contiguous");
  expect_values(*input, values_);
}

TEST_F(Hdf5Layout, AShrunkDatasetEndsAtItsExtent) {
  const DatasetSpec spec{{2 * kRows, kDims}, H5T_IEEE_F32LE, {16, 4}};
  H5Dset_extent(add_dataset(create_file(path("a.h5")), "data", spec, sample_values(2 * values_.size())), shape_.data());
  expect_values(*open(path("a.h5")), values_);
}

TEST_F(Hdf5Layout, EdgeChunksMayBeLeftUnfiltered) {
  const auto customise = [](hid_t properties) {
    set_gzip(properties);
    H5Pset_chunk_opts(properties, H5D_CHUNK_DONT_FILTER_PARTIAL_CHUNKS);
  };
  const auto input = open(save("a.h5", {shape_, H5T_IEEE_F32LE, {16, 4}, {}, customise}, values_));
  EXPECT_EQ(input->layout(), "chunks of 16 x 4, gzip");
  expect_values(*input, values_);
}

std::string big_endian(uint64_t number, int bytes) {
  std::string text;
  while (bytes-- > 0) text += static_cast<char>(number >> (8 * bytes));
  return text;
}

std::string encode(H5Z_filter_t filter, const std::string& raw) {
  std::string out(2 * raw.size() + 100, '\0');
  const auto size = static_cast<int>(raw.size());
  if (filter == 32015) return out.substr(0, ZSTD_compress(out.data(), out.size(), raw.data(), raw.size(), 1));
  if (filter == 32004) {
    out.resize(LZ4_compress_default(raw.data(), out.data(), size, 2 * size));
    return big_endian(size, 8) + big_endian(size, 4) + big_endian(out.size(), 4) + out;
  }
  out.clear();
  for (size_t at = 0; at < raw.size(); at += 20) out += static_cast<char>(19) + raw.substr(at, 20);
  return out;
}

TEST_F(Hdf5Layout, PluginCodecsAreBuiltInAndMayBeSkipped) {
  const std::string bytes(reinterpret_cast<const char*>(values_.data()), values_.size() * sizeof(double));
  for (const H5Z_filter_t filter : {32000, 32004, 32015, 401}) {
    const auto customise = [&](hid_t properties) { H5Pset_filter(properties, filter, H5Z_FLAG_OPTIONAL, 0, nullptr); };
    const auto write = [&](size_t cut) {
      const Handle dataset = add_dataset(create_file(path("a.h5")), "data",
                                         {shape_, H5T_NATIVE_DOUBLE, {kRows / 2, kDims}, {}, customise});
      const std::string first = encode(filter, bytes.substr(0, bytes.size() / 2 - cut));
      check(H5Dwrite_chunk(dataset, H5P_DEFAULT, 0, Shape{0, 0}.data(), first.size(), first.data()), "chunk");
      check(H5Dwrite_chunk(dataset, H5P_DEFAULT, 1, Shape{kRows / 2, 0}.data(), bytes.size() / 2,
                           &bytes[bytes.size() / 2]),
            "chunk");
    };
    write(0);
    if (filter == 401) {
      EXPECT_TRUE(mentions(refusal({path("a.h5")}), "needs filter 401"));
      continue;
    }
    expect_values(*open(path("a.h5")), values_);
    write(20);
    EXPECT_TRUE(mentions(refusal({path("a.h5")}), "rows 0 to 24, is damaged: it holds 1180 bytes rather than 1200"));
  }
}

TEST_F(Hdf5Layout, TheLibraryReadsTheRest) {
  const auto scale_offset = [](hid_t properties) { H5Pset_scaleoffset(properties, H5Z_SO_INT, 0); };
  const auto compact = [](hid_t properties) { H5Pset_layout(properties, H5D_COMPACT); };
  const Handle narrow(H5Tcopy(H5T_STD_I16LE));
  H5Tset_precision(narrow, 9);
  H5Tset_offset(narrow, 3);
  for (const DatasetSpec& spec : {DatasetSpec{shape_, H5T_STD_I32BE, {16, 4}, {}, scale_offset},
                                  {shape_, H5T_IEEE_F32LE, {}, {}, compact},
                                  {shape_, narrow},
                                  {shape_, narrow, {16, 4}, {}, H5Pset_nbit}}) {
    for (const bool matlab : {false, true}) {
      {
        const Handle dataset = add_dataset(create_file(path("a.h5")), "data", spec, values_);
        if (matlab) set_attribute(dataset, "MATLAB_class", "double");
      }
      const auto input = open(path("a.h5"));
      EXPECT_TRUE(mentions(input->layout(), kSlowPath));
      expect_values(*input, matlab ? transposed(values_, kRows) : values_);
    }
  }
}

TEST_F(Hdf5Layout, ExternalStorageIsFoundBesideTheFile) {
  const std::string bytes(reinterpret_cast<const char*>(values_.data()), values_.size() * sizeof(double));
  write_bytes(path("raw/one"), "abc" + bytes.substr(0, 1001));
  write_bytes(path("raw/two"), bytes.substr(1001));
  const auto customise = [](hid_t properties) {
    H5Pset_external(properties, "raw/one", 3, 1001);
    H5Pset_external(properties, "raw/two", 0, H5F_UNLIMITED);
  };
  const auto input = open(save("a.h5", {shape_, H5T_NATIVE_DOUBLE, {}, {}, customise}, {}));
  expect_values(*input, values_);
  EXPECT_TRUE(input->depends_on(path("raw/two")));
  write_bytes(path("raw/two"), bytes.substr(1002));
  EXPECT_TRUE(mentions(refusal({path("a.h5")}), "raw/two: the file is truncated"));
}

TEST_F(Hdf5Layout, ExternalStorageIsWhereTheLibraryLooksFirst) {
  const std::filesystem::path before = std::filesystem::current_path();
  std::filesystem::current_path(path(""));
  const auto customise = [](hid_t properties) { H5Pset_external(properties, "raw", 0, H5F_UNLIMITED); };
  const std::string file = save("sub/a.h5", {shape_, H5T_STD_U8LE, {}, {}, customise}, values_);
  write_bytes(path("sub/raw"), std::string(values_.size(), '\7'));
  EXPECT_NO_THROW({
    expect_values(*open(file), values_);
    EXPECT_TRUE(mentions(open(file)->notes(), "not from " + path("sub/raw")));
    std::filesystem::remove("raw");
    expect_values(*open(file), Values(values_.size(), 7));
    EXPECT_TRUE(mentions(open(file)->notes(), "HDF5 itself looks for them at raw"));
  });
  std::filesystem::current_path(before);
}

TEST_F(Hdf5Layout, AFileMayBeOpenElsewhereInTheProcessWithOtherSettings) {
  const auto compact = [](hid_t properties) { H5Pset_layout(properties, H5D_COMPACT); };
  const std::string file = save("a.h5", {shape_, H5T_IEEE_F32LE, {}, {}, compact}, values_);
  const Handle access(H5Pcreate(H5P_FILE_ACCESS));
  H5Pset_file_locking(access, true, false);
  H5Pset_fclose_degree(access, H5F_CLOSE_STRONG);
  const Handle other(check(H5Fopen(file.c_str(), H5F_ACC_RDONLY, access), file));
  expect_values(*open(file), values_);
}

TEST_F(Hdf5Layout, UnwrittenValuesAreRefused) {
  add_dataset(create_file(path("none.h5"), {.user_block = 512}), "data", {shape_});
  EXPECT_TRUE(mentions(refusal({path("none.h5")}), "never written"));
  EXPECT_TRUE(
      mentions(refusal({save("fill.h5", {shape_, H5T_IEEE_F32LE, {10, 3}, {}, set_fill}, {})}), "never written"));

  write_rows(add_dataset(create_file(path("a.h5")), "data", {shape_, H5T_IEEE_F32LE, {10, 3}}), shape_, 0, 30, values_);
  EXPECT_TRUE(mentions(refusal({path("a.h5")}), "4 of its 10 chunks were never written, the first at row 30"));

  const DatasetSpec growing{shape_, H5T_IEEE_F32LE, {10, 3}, {H5S_UNLIMITED, kDims}, set_fill};
  H5Dset_extent(add_dataset(create_file(path("b.h5")), "data", growing, values_),
                Shape{hsize_t{1} << 39, kDims}.data());
  EXPECT_TRUE(mentions(failure_of([&] { open(path("b.h5")); }), "far beyond what the file holds"));
}

TEST_F(Hdf5Layout, DamageIsNamed) {
  using Case = std::pair<std::function<void(hid_t)>, const char*>;
  for (const auto& [customise, cause] : {Case{set_gzip, "gzip data is corrupt"}, Case{H5Pset_fletcher32, "checksum"}}) {
    std::string bytes = read_bytes(save("a.h5", {shape_, H5T_IEEE_F32LE, {25, kDims}, {}, customise}, values_));
    write_bytes(path("cut.h5"), bytes.substr(0, bytes.size() - 1));
    EXPECT_TRUE(mentions(refusal({path("cut.h5")}), "cut.h5: cannot open: the file is truncated"));
    bytes[bytes.size() - 50] ^= 1;
    write_bytes(path("a.h5"), bytes);
    EXPECT_TRUE(mentions(refusal({path("a.h5")}), "rows 25 to 49"));
    EXPECT_TRUE(mentions(refusal({path("a.h5")}), cause));
  }
}

TEST_F(Hdf5Layout, AFileThatIsBeingWrittenIsRefused) {
  {
    const Handle file = create_file(path("live.h5"), {H5F_LIBVER_V110});
    add_dataset(file, "data", {shape_}, values_);
    H5Fflush(file, H5F_SCOPE_GLOBAL);
    write_bytes(path("unclosed.h5"), read_bytes(path("live.h5")));
  }
  EXPECT_TRUE(mentions(refusal({path("unclosed.h5")}), "h5clear"));
  const Handle writer(H5Fopen(path("live.h5").c_str(), H5F_ACC_RDWR, H5P_DEFAULT));
  EXPECT_TRUE(mentions(refusal({path("live.h5")}), "writing"));
}

class Hdf5Virtual : public InputTest {
 protected:
  struct Part {
    std::string file;
    Handle target;
    Handle origin;
  };

  static Handle all_of(const Shape& shape) { return Handle(H5Screate_simple(2, shape.data(), nullptr)); }

  [[nodiscard]] Values rows(ptrdiff_t first, ptrdiff_t end) const {
    return {values_.begin() + first * ptrdiff_t{kDims}, values_.begin() + end * ptrdiff_t{kDims}};
  }

  [[nodiscard]] Part whole(const std::string& file, hsize_t first, hsize_t count) const {
    return {file, select(shape_, {first, 0}, {count, kDims}), all_of({count, kDims})};
  }

  template <class... Parts>
  std::string save_virtual(const std::string& name, hid_t type, const Parts&... parts) const {
    const auto customise = [&](hid_t properties) {
      (check(H5Pset_virtual(properties, parts.target, parts.file.c_str(), "data", parts.origin), name), ...);
    };
    return save(name, {shape_, type, {}, {}, customise}, {});
  }
};

TEST_F(Hdf5Virtual, ShardsOfAnyKindAreStacked) {
  save("parts/100%.h5", {{20, kDims}, H5T_STD_U8LE}, rows(0, 20));
  save("parts/b.h5", {shape_, H5T_IEEE_F32BE, {7, 2}, {}, set_gzip}, values_);
  const Part tail{"parts/b.h5", select(shape_, {20, 0}, {30, kDims}), select(shape_, {20, 0}, {30, kDims})};
  const auto input = open(save_virtual("v.h5", H5T_IEEE_F32LE, tail, whole("parts/100%%.h5", 0, 20)));
  EXPECT_EQ(input->layout(), "virtual, 2 parts from 2 sources");
  EXPECT_TRUE(input->depends_on(path("parts/b.h5")));
  expect_values(*input, values_);
  expect_values(*open(save_virtual("outer.h5", H5T_IEEE_F32LE, whole("v.h5", 0, kRows))), values_);
}

TEST_F(Hdf5Virtual, EachRowMayHaveASourceOfItsOwn) {
  for (const Shape& shape : {Shape{kDims}, Shape{2, 3}}) {
    const auto customise = [&](hid_t properties) {
      const Handle all(H5Screate_simple(static_cast<int>(shape.size()), shape.data(), nullptr));
      for (ptrdiff_t row = 0; row < ptrdiff_t{kRows}; ++row) {
        const std::string part = save(concat(row, ".h5"), {shape}, rows(row, row + 1));
        H5Pset_virtual(properties, select(shape_, {static_cast<hsize_t>(row), 0}, {1, kDims}), part.c_str(), "data",
                       all);
      }
    };
    expect_values(*open(save("v.h5", {shape_, H5T_IEEE_F32LE, {}, {}, customise}, {})), values_);
  }
}

TEST_F(Hdf5Virtual, SourcesOfAnotherShapeArePairedInOrder) {
  for (const Shape& shape : {Shape{300}, Shape{75, 4}, Shape{3, 100}, Shape{5, 10, 6}}) {
    for (const hsize_t stride : {1U, 2U}) {
      Shape big = shape;
      for (hsize_t& side : big) side = side * stride + 1;
      big.back() -= stride == 1 && shape.size() > 1 ? 1 : 0;
      Shape start(shape.size());
      start[0] = 1;
      const Handle origin = select(big, start, shape, Shape(shape.size(), stride));
      const hsize_t count = values_.size();
      check(H5Dwrite(add_dataset(create_file(path("a.h5")), "data", {big, H5T_STD_I16BE}), H5T_NATIVE_DOUBLE,
                     Handle(H5Screate_simple(1, &count, nullptr)), origin, H5P_DEFAULT, values_.data()),
            "write");
      const Part part{"a.h5", all_of(shape_), Handle(H5Scopy(origin))};
      expect_values(*open(save_virtual("v.h5", H5T_IEEE_F32LE, part)), values_);
    }
  }
}

TEST_F(Hdf5Virtual, OneShardRepeatedMakesBillionsOfRows) {
  const Shape shard = {hsize_t{1} << 20, 1};
  const Shape shape = {3000 * shard[0], 1};
  const Values values = sample_values(shard[0]);
  save("shard.h5", {shard, H5T_STD_U8LE}, values);
  const auto customise = [&](hid_t properties) {
    for (hsize_t row = 0; row < shape[0]; row += shard[0]) {
      H5Pset_virtual(properties, select(shape, {row, 0}, shard), "shard.h5", "data", all_of(shard));
    }
  };
  const auto input = open(save("v.h5", {shape, H5T_STD_U8LE, {}, {}, customise}, {}));
  EXPECT_EQ(input->layout(), "virtual, 3000 parts from 1 source");
  EXPECT_EQ(input->files().size(), 2);
  EXPECT_EQ(read_values(*input, (int64_t{2999} << 20) - 1, 2), (Values{values.back(), values.front()}));
}

TEST_F(Hdf5Virtual, InterleavedColumnsAreGathered) {
  save("a.h5", {shape_}, values_);
  const auto every_other = [&](hsize_t first) {
    return Part{"a.h5", select(shape_, {0, first}, {kRows, 3}, {1, 2}), select(shape_, {0, first}, {kRows, 3}, {1, 2})};
  };
  expect_values(*open(save_virtual("v.h5", H5T_IEEE_F32LE, every_other(0), every_other(1))), values_);
  EXPECT_TRUE(mentions(refusal({save_virtual("w.h5", H5T_IEEE_F32LE, every_other(0))}), "row 0 of"));
}

TEST_F(Hdf5Virtual, AnyRegularMappingGivesWhatTheLibraryDoes) {
  int complete = 0;
  for (uint64_t seed = 0; seed < 100 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Dice dice(seed);
    const Shape big = {150, 20};
    save("a.h5", {big, H5T_STD_U8LE, {1 + dice.below(40), 1 + dice.below(20)}, {}, set_gzip},
         sample_values(cells(big), seed));
    const auto customise = [&](hid_t properties) {
      const double no_source = -1;
      H5Pset_fill_value(properties, H5T_NATIVE_DOUBLE, &no_source);
      const Shape step = {1 + dice.below(3), 1 + dice.below(2)};
      const hsize_t split = 10 + dice.below(30);
      for (hsize_t part = 0; part < 2 * cells(step); ++part) {
        const Shape start = {part % 2 * split + part / 2 % step[0], part / 2 / step[0]};
        const hsize_t end = (part % 2 == 0 ? split + dice.below(3) : kRows) - (dice.one_in(20) ? 3 : 0);
        const Shape count = {ceil_div(end - start[0], step[0]), kDims / step[1]};
        const Handle origin =
            select(big, {dice.below(40), dice.below(8)}, count, {1 + dice.below(2), 1 + dice.below(2)});
        check(H5Pset_virtual(properties, select(shape_, start, count, step), "a.h5", "data", origin), "mapping");
      }
    };
    save("v.h5", {shape_, H5T_STD_I32LE, {}, {}, customise}, {});
    Values expected(values_.size(), -1);  // Where parts overlap, the library may not fill the gaps.
    check(H5Dread(
              Handle(H5Dopen2(Handle(H5Fopen(path("v.h5").c_str(), H5F_ACC_RDONLY, H5P_DEFAULT)), "data", H5P_DEFAULT)),
              H5T_NATIVE_DOUBLE, H5S_ALL, H5S_ALL, H5P_DEFAULT, expected.data()),
          "read");
    if (const auto gap = std::ranges::find(expected, -1); gap != expected.end()) {
      EXPECT_TRUE(mentions(refusal({path("v.h5")}), concat(" ", (gap - expected.begin()) / kDims, " ")));
    } else {
      expect_values(*open(path("v.h5")), expected);
      ++complete;
    }
  }
  EXPECT_GT(complete, 50);
}

TEST_F(Hdf5Virtual, ANarrowerTypeRoundsOrIsRefused) {
  save("a.h5", {shape_, H5T_IEEE_F64LE}, Values(values_.size(), 0.1));
  expect_values(*open(save_virtual("v.h5", H5T_IEEE_F32LE, whole("a.h5", 0, kRows))), Values(values_.size(), 0.1F));
  EXPECT_TRUE(mentions(refusal({save_virtual("v.h5", H5T_STD_I32LE, whole("a.h5", 0, kRows))}), "do not all fit"));
}

TEST_F(Hdf5Virtual, WhatTheLibraryReadsAsZerosIsRefused) {
  save("a.h5", {{20, kDims}}, rows(0, 20));
  const std::string both = save_virtual("v.h5", H5T_IEEE_F32LE, whole("a.h5", 0, 20), whole("b.h5", 20, 30));
  EXPECT_TRUE(mentions(refusal({both}), "b.h5: cannot open: No such file"));
  save("b.h5", {{29, kDims}}, rows(20, 49));
  EXPECT_TRUE(mentions(refusal({both}), "b.h5 has shape 29 x 6"));
  ASSERT_EQ(truncate(save("b.h5", {{30, kDims}}, rows(20, 50)).c_str(), 2100), 0);
  EXPECT_TRUE(mentions(refusal({both}), "b.h5: cannot open: the file is truncated"));
  save("b.h5", {{30, kDims}}, {});
  EXPECT_TRUE(mentions(refusal({both}), "never written"));
  EXPECT_TRUE(mentions(refusal({save_virtual("gap.h5", H5T_IEEE_F32LE, whole("a.h5", 0, 20))}), "rows 20 to 49"));
  EXPECT_TRUE(mentions(refusal({save_virtual("self.h5", H5T_IEEE_F32LE, whole(".", 0, kRows))}), "circle"));
}

}  // namespace
}  // namespace flashkmeans::io::testing
