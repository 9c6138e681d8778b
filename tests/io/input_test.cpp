// Shards, folders, impostors and files that change.
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <barrier>
#include <cstring>
#include <numeric>
#include <thread>

#include "io/fixtures.hpp"
#include "io/text.hpp"

namespace flashkmeans::io::testing {
namespace {

using Inputs = InputTest;

/// Each row is its own number, and reading any part of a band counts as decoding it.
class CountingMatrix final : public Matrix {
 public:
  static constexpr int64_t kBand = 10;

  CountingMatrix(int64_t first_value, int64_t rows) : Matrix({}), first_value_(first_value) {
    info.element = element_of(DType::f64);
    info.rows = rows;
    info.dims = 1;
    info.preferred_rows = kBand;
    info.reads_whole_bands = true;
  }

  void read(int64_t first, int64_t count, void* out) const override {
    if (on_read) on_read();
    decoded += (first + count - 1) / kBand - first / kBand + 1;
    Values values(count);
    std::iota(values.begin(), values.end(), first_value_ + first);
    memcpy(out, values.data(), count * sizeof(double));
  }

  mutable std::atomic<int64_t> decoded = 0;
  std::function<void()> on_read;

 private:
  int64_t first_value_;
};

TEST_F(Inputs, ShardsOfMixedTypesAreOneDataSet) {
  const Paths paths = {save("z.h5", {{1, 2}, H5T_STD_U8LE}, {200, 1}),
                       save("a.h5", {{2, 2}, H5T_STD_I8LE}, {-3, 4, 5, 6}),
                       save("m.h5", {{1, 2}, H5T_IEEE_F32BE, {1, 1}}, {0.5, 8})};
  const auto input = open_input(paths);
  EXPECT_EQ(input->type(), DType::f32);
  EXPECT_EQ(input->stored_type(), "mixed");
  expect_values(*input, {200, 1, -3, 4, 5, 6, 0.5, 8});
  EXPECT_EQ(input->shards().at(2).first_row, 3);
  EXPECT_EQ(input->describe_row(2), concat("row 2 (row 1 of ", paths[1], ")"));
  EXPECT_EQ(input->notes(), Paths{paths[0] + " and 2 more: using dataset /data, the only one"});
  EXPECT_TRUE(mentions(failure_of([&] { read_values(*input, 3, 2); }), "cannot read 2 rows"));
  EXPECT_TRUE(mentions(refusal({paths[0], save("wide.h5", {shape_}, values_)}), "wide.h5: its rows have 6 dimensions"));
}

TEST_F(Inputs, AShardWithoutRowsIsStillAnInput) {
  const Paths paths = {save("a.h5", {{0, 3}, H5T_IEEE_F64LE, {4, 3}, {H5S_UNLIMITED, 3}}, {}),
                       save("b.h5", {shape_}, values_)};
  const auto input = open_input(paths);
  expect_values(*input, values_);
  EXPECT_EQ(input->stored_type(), "float32");
  EXPECT_EQ(input->shards().at(0).rows, 0);
  EXPECT_TRUE(input->depends_on(paths[0]));
  EXPECT_TRUE(mentions(refusal({paths[0], paths[0]}), "no rows"));
}

TEST_F(Inputs, ShardsMustNameTheirColumnsAlike) {
  const auto named = [](const char* column) {
    auto matrix = std::make_shared<CountingMatrix>(0, 10);
    matrix->info.column_names = {column};
    return matrix;
  };
  EXPECT_EQ(Input({named("x"), named("X")}).rows(), 20);
  EXPECT_TRUE(mentions(failure_of([&] { const Input input({named("x"), named("y")}); }), "column y where"));
}

TEST_F(Inputs, BandsThatStraddleReadsAreDecodedOnce) {
  for (const int threads : {1, 4}) {
    const auto second = std::make_shared<CountingMatrix>(13, 387);
    const auto first = std::make_shared<CountingMatrix>(0, 13);
    std::atomic<int> started = 0;
    first->on_read = second->on_read = [&] {  // The first reads overlap, however the threads are scheduled.
      for (++started; started < threads;) std::this_thread::yield();
    };
    const Input input({first, second});
    const int64_t step = input.preferred_rows();
    Values values(input.rows());
    std::barrier round(threads);
    std::vector<std::jthread> readers(threads);
    for (int64_t i = 0; i < threads; ++i) {
      readers[i] = std::jthread([&, i] {
        for (int64_t row = i * step; row < input.rows(); row += threads * step) {
          input.read(row, step, &values[row]);
          round.arrive_and_wait();
        }
      });
    }
    readers.clear();
    EXPECT_EQ(second->decoded, 39) << threads;
    Values expected(values.size());
    std::iota(expected.begin(), expected.end(), 0);
    EXPECT_EQ(values, expected);
    expect_values(input, expected);
  }
}

TEST_F(Inputs, AFolderMayHoldMoreShardsThanCanBeOpen) {
  const auto compact = [](hid_t properties) { H5Pset_layout(properties, H5D_COMPACT); };
  Values expected(300);
  std::iota(expected.begin(), expected.end(), 0);
  for (const double value : expected) {
    const auto i = static_cast<int>(value);
    save(concat("d/part", i, ".h5"),
         i % 2 == 0 ? DatasetSpec{{1, 1}} : DatasetSpec{{1, 1}, H5T_IEEE_F32LE, {}, {}, compact}, {value});
  }
  rlimit before{};
  getrlimit(RLIMIT_NOFILE, &before);
  const rlimit tight{48, before.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &tight), 0);
  EXPECT_NO_THROW(expect_values(*open(path("d")), expected));
  setrlimit(RLIMIT_NOFILE, &before);
}

TEST_F(Inputs, AFolderLeavesOutWhatIsNoShard) {
  save("d/0.h5", {shape_}, values_);
  for (const char* name : {"README.txt", "_SUCCESS", ".hidden.h5", "ids.csv", "sub/1.h5"})
    write_bytes(path(concat("d/", name)), "1,2\n");
  {
    const Handle result = create_file(path("d/result.h5"));
    set_attribute(result, "format_version", 1);
    for (const char* name : {"centroids", "labels", "counts"}) add_dataset(result, name, {shape_}, values_);
  }
  const auto input = open(path("d/"));
  expect_values(*input, values_);
  EXPECT_TRUE(mentions(input->notes(), "leaving out README.txt, ids.csv, result.h5 and 1 more"));
}

TEST_F(Inputs, AFolderNeverPassesOverADamagedOrMissingShard) {
  for (const char* name : {"1", "2", "4"}) {
    save(concat("gap/part", name, ".h5"), {shape_}, values_);
    save(concat("counted/part-", name, "-of-4.h5"), {shape_}, values_);
  }
  EXPECT_TRUE(mentions(open(path("gap"))->notes(), "missing between part2.h5 and part4.h5"));
  EXPECT_TRUE(mentions(refusal({path("counted")}), "a shard is missing"));
  write_bytes(path("gap/part3.h5"), "");
  EXPECT_TRUE(mentions(refusal({path("gap")}), "part3.h5: the file is empty"));
  save("gap/other.hdf5", {shape_}, values_);
  EXPECT_TRUE(mentions(refusal({path("gap")}), "several kinds"));
  EXPECT_TRUE(mentions(refusal({path("empty/")}), "holds no data files"));
}

TEST_F(Inputs, ShellOrderIsKeptAndPointedOut) {
  const auto input = open_input(Paths{save("p10.h5", {{1, 1}}, {10}), save("p2.h5", {{1, 1}}, {2})});
  expect_values(*input, {10, 2});
  EXPECT_TRUE(mentions(input->notes(), "natural order"));
}

TEST_F(Inputs, WhatIsNoDataIsNamed) {
  const std::vector<std::array<std::string, 3>> cases = {
      {"a.h5", "", "empty"},
      {"a.fvecs", "version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS"},
      {"a.csv", "\n<!DOCTYPE HTML>\n<html>", "HTML"},
      {"a.mat", "MATLAB 5.0 MAT-file", "-v7.3"},
      {"a.nc", "CDF\x01....", "netCDF-3"},
      {"a.parquet", "PAR1....", "Parquet"},
      {"a.h5", "1,2\n3,4\n", "not an HDF5 file"},
      {"a.xyz", std::string(100, '\0'), "format"}};
  for (const auto& [name, content, cause] : cases) {
    write_bytes(path(name), content);
    EXPECT_TRUE(mentions(refusal({path(name)}), cause));
  }
  EXPECT_EQ(refusal({path("absent.h5")}), "absent.h5: cannot open: No such file or directory");
  ASSERT_EQ(mkfifo(path("pipe").c_str(), 0600), 0);
  EXPECT_TRUE(mentions(refusal({path("pipe")}), "regular file"));
}

TEST_F(Inputs, AFileThatChangesIsNoticed) {
  const auto scale_offset = [](hid_t properties) { H5Pset_scaleoffset(properties, H5Z_SO_INT, 0); };
  const std::string file = path("a.h5");
  for (const DatasetSpec& spec : {DatasetSpec{shape_},
                                  {shape_, H5T_IEEE_F32LE, {16, 1}},
                                  {shape_, H5T_IEEE_F32LE, {16, 2}, {}, H5Pset_fletcher32},
                                  {shape_, H5T_STD_I32LE, {16, 2}, {}, scale_offset}}) {
    auto input = open(save("a.h5", spec, values_));
    const auto read_all = [&] { read_values(*input, 0, kRows); };
    const auto verify = [&] { input->verify_unchanged(); };
    read_all();
    ASSERT_EQ(truncate(file.c_str(), 2100), 0);
    EXPECT_TRUE(mentions(failure_of(read_all), "changed while it was being read: it was truncated"));

    input.reset();
    input = open(save("a.h5", spec, values_));
    const std::array<timespec, 2> long_ago{};
    ASSERT_EQ(utimensat(AT_FDCWD, file.c_str(), long_ago.data(), 0), 0);
    EXPECT_TRUE(mentions(failure_of(read_all), "it was modified"));
    ASSERT_EQ(rename(save("b.h5", spec, values_).c_str(), file.c_str()), 0);
    EXPECT_TRUE(mentions(failure_of(verify), "it was replaced"));
    ASSERT_EQ(unlink(file.c_str()), 0);
    EXPECT_TRUE(mentions(failure_of(verify), "it was removed"));
  }
}

TEST_F(Inputs, DependenceSeesThroughLinks) {
  const auto input = open(save("a.h5", {shape_}, values_));
  ASSERT_EQ(symlink("a.h5", path("soft").c_str()), 0);
  ASSERT_EQ(link(path("a.h5").c_str(), path("hard").c_str()), 0);
  EXPECT_TRUE(input->depends_on(path("soft")) && input->depends_on(path("hard")));
  EXPECT_FALSE(input->depends_on(save("b.h5", {shape_}, values_)) || input->depends_on(path("absent")));
}

}  // namespace
}  // namespace flashkmeans::io::testing
