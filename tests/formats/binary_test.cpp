#include <gtest/gtest.h>
#include <unistd.h>

#include <array>
#include <fstream>

#include "formats/samples.hpp"
#include "io/text.hpp"

namespace flashkmeans::io::test {
namespace {

constexpr int64_t kRows = 50;
constexpr int64_t kDims = 6;
const Values kValues = small_numbers(kRows * kDims);
const std::string kFloats = bytes_of<float>(kValues);
const std::string kNpy = npy_file("<f4", "(50, 6)", kFloats);

std::string bfloat16_bytes() {
  std::string bytes;
  for (size_t at = 0; at < kFloats.size(); at += 4) bytes += kFloats.substr(at + 2, 2);
  return bytes;
}

std::string vecs_file(const std::string& values, int64_t rows, int64_t dims) {
  const size_t row_bytes = values.size() / rows;
  const std::string prefix = bytes_of<int32_t>({static_cast<double>(dims)});
  std::string file;
  for (int64_t row = 0; row < rows; ++row) file += prefix + values.substr(row * row_bytes, row_bytes);
  return file;
}

std::string bin_file(const std::string& values, double rows = kRows, double dims = kDims) {
  return bytes_of<uint32_t>({rows, dims}) + values;
}

std::string safetensors_file(std::string_view entries, std::string_view values) {
  const std::string header = concat(R"({"__metadata__":{"note":"a \"shape\": [1] {"},)", entries, "}");
  return concat(bytes_of<uint64_t>({static_cast<double>(header.size())}), header, values);
}

std::string tensor(std::string_view name, std::string_view type, size_t begin, size_t end,
                   std::string_view shape = "50,6") {
  return concat("\"", name, R"(":{"dtype":")", type, R"(","shape":[)", shape, R"(],"data_offsets":[)", begin, ",", end,
                "]}");
}

std::string word2vec_file(const std::string& floats, int64_t rows, std::string_view line_end,
                          std::string_view word = "w") {
  const size_t row_bytes = floats.size() / rows;
  std::string file = concat(rows, " ", row_bytes / sizeof(float), "\n");
  for (int64_t row = 0; row < rows; ++row)
    file += concat(word, row, " ", floats.substr(row * row_bytes, row_bytes), line_end);
  return file;
}

InputOptions with_dataset(std::string name) {
  InputOptions options;
  options.dataset = std::move(name);
  return options;
}

InputOptions with_type(Scalar type, int64_t dims = 0) {
  InputOptions options;
  options.raw_type = type;
  options.raw_dims = dims;
  return options;
}

void expect_same(std::string_view name, std::string_view content, const InputOptions& options = {}) {
  const Reading reading = read_file(name, content, options);
  EXPECT_EQ(reading.error, "") << name;
  EXPECT_EQ(reading.dims, kDims) << name;
  EXPECT_EQ(reading.values, kValues) << name;
}

void expect_refused(std::string_view name, std::string_view content, const char* cause,
                    const InputOptions& options = {}) {
  const std::string error = read_file(name, content, options).error;
  EXPECT_HAS(error, cause) << name;
  EXPECT_TRUE(error.starts_with("FILE: ")) << error;
}

TEST(Npy, ReadsEveryVersionTypeAndOrder) {
  for (const int version : {1, 2, 3}) expect_same("v.npy", npy_file("<f4", "(50, 6)", kFloats, false, version));
  expect_same("u1.npy", npy_file("|u1", "(50, 6)", bytes_of<uint8_t>(kValues)));
  expect_same("i1.npy", npy_file("|i1", "(50, 6)", bytes_of<int8_t>(kValues)));
  expect_same("u2.npy", npy_file("<u2", "(50, 6)", bytes_of<uint16_t>(kValues)));
  expect_same("i8.npy", npy_file("<i8", "(50, 6)", bytes_of<int64_t>(kValues)));
  expect_same("big.npy", npy_file(">i4", "(50, 6)", byte_swapped(bytes_of<int32_t>(kValues), 4)));
  expect_same("fortran.npy",
              npy_file(">f8", "(50, 6)", byte_swapped(bytes_of<double>(transposed(kValues, kDims)), 8), true));
  expect_same("python2.npy", npy_file("<f4", "(50L, 6L)", kFloats));
  expect_same("images.npy", npy_file("<f4", "(50, 2, 3)", kFloats));
  expect_same("bfloat16.npy", npy_file("<V2", "(50, 6)", bfloat16_bytes()), with_type(Scalar::bf16));
  expect_same("misnamed.fvecs", kNpy);
  EXPECT_EQ(read_file("f2.npy", npy_file("<f2", "(1, 2)", bytes_of<uint16_t>({0x3c00, 0xc100}))).values,
            (Values{1, -2.5}));
}

TEST(Npy, RefusesByCause) {
  expect_refused("a.npy", kNpy.substr(0, kNpy.size() - 1), "truncated");
  expect_refused("a.npy", kNpy + kNpy, "longer than its header says");
  expect_refused("a.npy", kFloats, "signature");
  expect_refused("a.npy", npy_file("<f4", "(50, 6)", kFloats, false, 4), "version 4");
  expect_refused("a.npy", npy_file("<f4", "(300,)", kFloats), "1-D");
  expect_refused("a.npy", npy_file("<f4", "(0, 6)", ""), "no rows");
  expect_refused("a.npy", npy_file("<f4", "(50, 2, 3)", kFloats, true), "Fortran");
  expect_refused("a.npy", npy_file("<U1", "(50, 6)", kFloats), "text");
  expect_refused("a.npy", npy_file("|O", "(50, 6)", kFloats), "pickled");
  expect_refused("a.npy", npy_file("<c8", "(50, 3)", kFloats), "complex");
  expect_refused("a.npy", npy_file("[('a]', '<f4', (6,))]", "(50,)", kFloats), "structured");
  expect_refused("a.npy", npy_file("<f4", "(1000000000000, 6)", kFloats), "truncated");
  expect_refused("a.npy", npy_file("<f4", "(99999999999999999999, 6)", kFloats), "impossible size");
  expect_refused("a.npy", npy_file("<f4", "(4611686018427387904, 4)", ""), "limit");
}

TEST(Npz, ReadsStoredAndDeflatedMembers) {
  const std::string other = npy_file("<f4", "(6, 50)", kFloats);
  const std::string fortran = npy_file("<f4", "(50, 6)", bytes_of<float>(transposed(kValues, kDims)), true);
  for (const ZipStyle style : {ZipStyle{false, false}, {true, false}, {false, true}, {true, true}}) {
    expect_same("unnamed", zip_file({{"ids.npy", npy_file("<f4", "(300,)", kFloats)}, {"x.npy", kNpy}}, style));
    expect_same("fortran.npz", zip_file({{"x.npy", fortran}}, style));
    const std::string two = zip_file({{"other.npy", other}, {"vectors.npy", kNpy}}, style);
    expect_same("two.npz", two, with_dataset("vectors"));
    expect_refused("two.npz", two, "vectors  50 x 6");

    std::string flipped = zip_file({{"x.npy", kNpy}}, style);
    flipped[flipped.size() / 2] ^= 1;
    expect_refused("flipped.npz", flipped, "damaged");
    expect_refused("cut.npz", two.substr(0, two.size() / 2), "truncated");
  }
}

TEST(Npz, NeverPrefersIdsToAMatrixThatItCannotRead) {
  const std::pair ids = {"ids.npy", npy_file("<f4", "(300, 1)", kFloats)};
  const std::pair embeddings = {"e.npy", npy_file("<V2", "(50, 6)", bfloat16_bytes())};
  for (const bool deflate : {false, true}) {
    const std::string file = zip_file({ids, embeddings}, {.deflate = deflate});
    expect_same("a.npz", file, with_type(Scalar::bf16));
    expect_refused("a.npz", file, "--dtype bf16");
  }
  expect_refused("a.npz", zip_file({ids, {"z.npy", npy_file("<c8", "(50, 3)", kFloats)}}), "z holds complex");
  EXPECT_HAS(read_file("a.npz", zip_file({embeddings, {"x.npy", kNpy}})).notes, "--dtype bf16");
  EXPECT_HAS(read_file("a.npy", kNpy, with_type(Scalar::bf16)).notes, "--dtype is ignored");
}

TEST(Npz, UnpacksMoreThanTheMemoryBudget) {
  const Values values = small_numbers(9001 * 37);
  InputOptions options;
  options.memory_budget = 1 << 20;
  for (const bool fortran : {false, true}) {
    const std::string npy =
        npy_file("<f8", "(9001, 37)", bytes_of<double>(fortran ? transposed(values, 37) : values), fortran);
    EXPECT_EQ(read_file("a.npz", zip_file({{"x.npy", npy}}, {.deflate = true}), options).values, values);
  }
}

TEST(Npz, NamesOtherArchives) {
  expect_refused("a.xlsx", zip_file({{"[Content_Types].xml", ""}}), "save it as CSV");
  expect_refused("a.pt", zip_file({{"a/data.pkl", ""}}), "PyTorch");
  expect_refused("a.zip", zip_file({{"a.csv", "1,2"}}), "unzip");
  expect_refused("a.npz", zip_file({{"indices.npy", kNpy}, {"indptr.npy", kNpy}, {"format.npy", kNpy}}), "sparse");
}

TEST(Vecs, ReadsEachType) {
  expect_same("a.FVECS", vecs_file(kFloats, kRows, kDims));
  expect_same("a.bvecs", vecs_file(bytes_of<uint8_t>(kValues), kRows, kDims));
  expect_same("a.ivecs", vecs_file(bytes_of<int32_t>(kValues), kRows, kDims));
  expect_same("a.fvecs", vecs_file(kFloats, kRows, kDims), with_type(Scalar::f32, 7));
  const Values many = small_numbers(20'000 * 33);
  EXPECT_EQ(read_file("a.fvecs", vecs_file(bytes_of<float>(many), 20'000, 33)).values, many);
}

TEST(Vecs, ChecksTheLengthOfEveryRow) {
  std::string file = vecs_file(kFloats, kRows, kDims);
  expect_refused("a.fvecs", file.substr(0, file.size() - 4), "truncated");
  expect_refused("a.bvecs", bytes_of<uint8_t>(kValues), "dimensions");
  expect_refused("a.bvecs", file, "length");
  file[31 * (kDims + 1) * sizeof(float)] = 7;
  expect_refused("a.fvecs", file, "row 31 gives its length as 7");
}

TEST(Bin, ReadsEachType) {
  const std::string bytes = bin_file(bytes_of<uint8_t>(kValues));
  expect_same("a.fbin", bin_file(kFloats));
  expect_same("a.ibin", bin_file(bytes_of<int32_t>(kValues)));
  expect_same("a.1B.u8bin.crop_nb_50", bytes);
  expect_same("a.bin", bin_file(kFloats));
  expect_same("a.bin", bytes, with_type(Scalar::u8));
  expect_same("really_float32.u8bin", bin_file(kFloats), with_type(Scalar::f32));
  EXPECT_EQ(read_file("a.u8bin", bin_file("\xff", 1, 1)).values, Values{255});
  EXPECT_EQ(read_file("a.i8bin", bin_file("\xff", 1, 1)).values, Values{-1});
  EXPECT_EQ(read_file("a.f16bin", bin_file(bytes_of<uint16_t>({0xc100}), 1, 1)).values, Values{-2.5});
}

TEST(Bin, RefusesByCause) {
  expect_refused("a.fbin", bin_file(kFloats, 4e9), "truncated");
  expect_refused("a.fbin", bin_file(kFloats, kRows, 4e9), "dimensions");
  expect_refused("a.fbin", bin_file("", 0), "no rows");
  expect_refused("a.u8bin", bin_file(kFloats), "suits 4-byte values");
  expect_refused("a.bin", bin_file(bytes_of<uint8_t>(kValues)), "--dtype");
  expect_refused("a.bin", bin_file(bytes_of<int32_t>(kValues)), "--dtype");
}

TEST(Bin, ReadsPastFourGibibytes) {
  constexpr int64_t kManyRows = 3'000'000'000;
  const Folder folder;
  const std::string path = folder.save("sparse.u8bin", bin_file("", kManyRows, 2));
  ASSERT_EQ(truncate(path.c_str(), 8 + 2 * (kManyRows - 1)), 0);
  std::ofstream(path, std::ios::app) << "ok";
  const auto input = open_input({&path, 1});
  ASSERT_EQ(input->rows(), kManyRows);
  std::string last(2, ' ');
  input->read(kManyRows - 1, 1, last.data());
  EXPECT_EQ(last, "ok");
}

TEST(Word2vec, ReadsTheBinaryForm) {
  for (const char* line_end : {"\n", ""}) {
    const std::string file = word2vec_file(kFloats, kRows, line_end, "größe");
    expect_same("a.bin", file);
    expect_same("a.txt", file);
    const Folder folder;
    const std::string path = folder.save("a.bin", file);
    EXPECT_EQ(open_input({&path, 1})->id_texts(std::array{kRows - 1}).at(0), "größe49");
    expect_same("a.bin.gz", gzipped(file));
    expect_refused("a.bin", file.substr(0, file.size() - 2), "there are 49");
    expect_refused("a.bin", file + "more", "longer");
    expect_refused("a.bin", "900000000000" + file.substr(2), "truncated");
  }
  expect_refused("a.bin", word2vec_file(kFloats, kRows, "\n", "new york"), "a word with a blank");
  expect_refused("a.bin", "\xba\x16\x4f\x2f" + kFloats, "fastText");
  const Values many = small_numbers(20'000 * 33);
  EXPECT_EQ(read_file("a.bin", word2vec_file(bytes_of<float>(many), 20'000, "\n")).values, many);
}

TEST(Shards, WithoutRowsArePassedOver) {
  std::string table = "a,b,c,d,e,f\n";
  for (size_t i = 0; i < kValues.size(); ++i) table += concat(kValues[i], i % kDims == kDims - 1 ? "\n" : ",");
  const std::string no_rows = npy_file("<f8", "(0, 6)", "");
  const std::vector<std::array<std::string, 3>> cases = {
      {".npy", kNpy, no_rows},
      {".npy", kNpy, npy_file("<f8", "(0,)", "")},
      {".npz", zip_file({{"x.npy", kNpy}}), zip_file({{"x.npy", no_rows}}, {.deflate = true})},
      {".fvecs", vecs_file(kFloats, kRows, kDims), ""},
      {".fbin", bin_file(kFloats), bin_file("", 0)},
      {".safetensors", safetensors_file(tensor("e", "F32", 0, 1200), kFloats),
       safetensors_file(tensor("e", "F32", 0, 0, "0,6"), "")},
      {".csv", table, ""},
      {".csv", table, "a,b,c,d,e,f\n"},
      {".csv", table, ",0,1,2,3,4,5\n"},
      {".csv.gz", gzipped(table), gzipped("")}};
  for (const auto& [extension, full, empty] : cases) {
    const Folder folder;
    folder.save("0" + extension, empty);
    folder.save("2" + extension, empty);
    const Reading alone = read_path(folder.save("1" + extension, full));
    const Reading reading = read_path(folder.path(""));
    EXPECT_EQ(reading.values, kValues) << extension << reading.error;
    EXPECT_EQ(reading.type, alone.type) << extension;
    EXPECT_HAS(reading.notes, "and 1 more: passed over as empty");
    EXPECT_HAS(reading.last_row, "1" + extension);
    EXPECT_HAS(read_path(folder.path("0" + extension)).error, "empty, with no rows");
  }
  for (const std::string& damaged : {std::string(), no_rows + kFloats}) {
    const Folder folder;
    folder.save("0.npy", kNpy);
    folder.save("1.npy", damaged);
    EXPECT_HAS(read_path(folder.path("")).error, "1.npy: ");
  }
}

TEST(Raw, NeedsATypeAndAWidthThatFit) {
  expect_same("a.dat", kFloats, with_type(Scalar::f32, kDims));
  expect_same("a.bvecs", bytes_of<uint8_t>(kValues), with_type(Scalar::u8, kDims));
  expect_refused("a.dat", kFloats, "--dims is wrong", with_type(Scalar::f32, 7));
  expect_refused("a.dat", kFloats, "--dtype and --dims");
  EXPECT_EQ(read_file("a.csv", "5,7\n", with_type(Scalar::u8, 2)).values, (Values{5, 7}));
}

TEST(Safetensors, ReadsAndChoosesTensors) {
  expect_same("unnamed", safetensors_file(tensor("e", "F32", 0, 1200), kFloats));
  expect_same("a.safetensors", safetensors_file(tensor("e", "I64", 0, 2400), bytes_of<int64_t>(kValues)));
  const std::string model = safetensors_file(tensor("head", "F32", 0, 1200) + "," + tensor("embed", "BF16", 1200, 1800),
                                             std::string(1200, '\0') + bfloat16_bytes());
  expect_same("a.safetensors", model, with_dataset("embed"));
  expect_refused("a.safetensors", model, "embed  50 x 6 bfloat16");
}

TEST(Safetensors, RefusesByCause) {
  const auto refused = [](const std::string& entry, const char* cause) {
    expect_refused("a.safetensors", safetensors_file(entry, kFloats), cause);
  };
  refused(tensor("e", "F32", 4, 1204), "truncated");
  refused(tensor("e", "F32", 0, 600), "span 600");
  refused(tensor("e", "F8_E4M3", 0, 300), "F8_E4M3");
  refused(tensor("e", "F32", 0, 1200, "-50,6"), "damaged");
  refused(R"("e":3)", "damaged");
  refused("[", "JSON");
  refused(concat(R"("e":)", std::string(1 << 20, '[')), "nested beyond the limit");
  refused(concat(R"("e":[)", std::string(3 << 20, ',')), "more than the limit");
  expect_refused("a.safetensors", bytes_of<uint64_t>({1e18}) + "{}", "claims");
  expect_refused("a.safetensors", bytes_of<uint64_t>({9e7}) + "{}", "truncated");
}

TEST(Weights, ComeAsARowOrAColumn) {
  InputOptions options;
  options.role = Role::weights;
  const std::string floats = bytes_of<float>({3, 5, 4});
  const std::vector<std::pair<std::string, std::string>> files = {{"w.npy", npy_file("<f4", "(3,)", floats)},
                                                                  {"w.fvecs", vecs_file(floats, 1, 3)},
                                                                  {"w.fbin", bin_file(floats, 3, 1)},
                                                                  {"w.csv", "3,5,4\n"},
                                                                  {"w.txt", "weight\n3\n5\n4\n"}};
  for (const auto& [name, content] : files) {
    const Reading reading = read_file(name, content, options);
    EXPECT_EQ(reading.dims, 1) << name << reading.error;
    EXPECT_EQ(reading.values, (Values{3, 5, 4})) << name;
  }
}

TEST(Truncation, IsRefusedAtEveryLength) {
  const std::string floats = kFloats.substr(0, 48);
  const std::string npy = npy_file("<f4", "(2, 6)", floats);
  const std::vector<std::pair<std::string, std::string>> files = {
      {"a.npy", npy},
      {"a.npz", zip_file({{"x.npy", npy}}, {true, true})},
      {"a.fbin", bin_file(floats, 2)},
      {"a.safetensors", safetensors_file(tensor("e", "F32", 0, 48, "2,6"), floats)},
      {"a.csv.gz", gzipped("5,2\n3,4\n")}};
  for (const auto& [name, content] : files) {
    ASSERT_EQ(read_file(name, content).error, "");
    for (size_t length = 3; length < content.size(); ++length)
      expect_refused(name, content.substr(0, length), "truncated");
  }
}

}  // namespace
}  // namespace flashkmeans::io::test
