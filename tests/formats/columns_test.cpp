// Choosing columns, in any format.
#include <gtest/gtest.h>

#include <ctime>

#include "base/random.hpp"
#include "formats/samples.hpp"
#include "io/text.hpp"

namespace flashkmeans::io::test {
namespace {

using Names = std::vector<std::string>;

InputOptions with_names(Names names) {
  InputOptions options;
  options.columns.names = std::move(names);
  return options;
}

TEST(Columns, AreNamedOnlyIfEachHasItsOwnName) {
  EXPECT_EQ(read_file("a.csv", "who,b,a\nme,5,7\n").column_names, (Names{"b", "a"}));
  for (const char* file : {"5,7\n", "a,a\n5,7\n", "a,,c\n5,7,6\n", "vector\n\"[5,7]\"\n"}) {
    const Reading reading = read_file("a.csv", file);
    EXPECT_EQ(reading.error, "");
    EXPECT_EQ(reading.column_names, Names{}) << file;
  }
}

TEST(Columns, AreTakenByLiteralNames) {
  const std::string file = "1-2,\"x,y\",extra,Mass\n5,7,9,3\n";
  const Reading reading = read_file("a.csv", file, with_names({"mass", "x,y", "1-2"}));
  EXPECT_EQ(reading.values, (Values{3, 7, 5}));
  EXPECT_EQ(reading.column_names, (Names{"Mass", "x,y", "1-2"}));
  EXPECT_HAS(read_file("a.csv", file, with_names({"1"})).error, "lacks the column \"1\"");
  EXPECT_HAS(read_file("a.csv", "a,a\n5,7\n", with_names({"a"})).error, "the same name");
  EXPECT_EQ(read_file("a.csv", "5,7\n", with_names({"b", "a"})).values, (Values{5, 7}));
}

TEST(Columns, OfArraysAreChosenByPosition) {
  constexpr int64_t kHeight = 30'000;  // More than one slab.
  constexpr int64_t kWidth = 11;
  const Values values = small_numbers(kHeight * kWidth);
  const std::string shape = concat("(", kHeight, ", ", kWidth, ")");
  const std::string floats = npy_file("<f4", shape, bytes_of<float>(values));
  const Folder folder;
  const Names paths = {
      folder.save("a.npy", floats),
      folder.save("b.npy",
                  npy_file(">i8", shape, byte_swapped(bytes_of<int64_t>(transposed(values, kWidth)), 8), true)),
      folder.save("c.npz", zip_file({{"x.npy", floats}}, {.deflate = true})),
      folder.save("d.u8bin", bytes_of<uint32_t>({kHeight, kWidth}) + bytes_of<uint8_t>(values))};
  for (uint64_t seed = 0; seed < 8; ++seed) {
    const RandomStream random{seed};
    const auto start = static_cast<int64_t>(random.bits(0) % (kWidth - 3));
    const auto single = static_cast<int64_t>(random.bits(1) % kWidth);
    Values expected;
    for (int64_t row = 0; row < kHeight; ++row) {
      for (const int64_t column : {single, start, start + 1, start + 2, start + 3}) {
        if (column != start + 2) expected.push_back(values[row * kWidth + column]);
      }
    }
    const auto options = with_columns(concat(single + 1, ",", start + 1, "-", start + 4), concat(start + 3));
    EXPECT_TRUE(read_path(paths[seed % paths.size()], options).values == expected) << seed;
  }
  EXPECT_HAS(read_path(paths[0], with_columns("mass")).error, "from 1 to 11 and have no names");
  EXPECT_HAS(read_path(paths[0], with_columns("", "1-")).error, "no numeric column is left");
}

TEST(Columns, ThatAreLeftOutMayHoldAnything) {
  const std::string file = npy_file("<i8", "(1, 3)", bytes_of<int64_t>({0x1p60, 5, 7}));
  EXPECT_EQ(read_file("a.npy", file, with_columns("", "1")).values, (Values{5, 7}));
  EXPECT_HAS(read_file("a.npy", file, with_columns("1-2")).error, "too large");
}

TEST(Columns, NamedLikeIdsGetANote) {
  const auto notes_for = [](const std::string& name) { return read_file("a.csv", name + ",age\n71,5\n13,7\n").notes; };
  for (const char* name : {"User ID", "user_id", "CustomerID", "CUST_ID", "movieId", "userid", "id_cliente", "UUID",
                           "InvoiceNo", "Account Number", "zip_code", "row_index", "true_label"}) {
    EXPECT_HAS(notes_for(name), concat("(\"", name, "\") may be no feature"));
  }
  for (const char* name : {"width", "citric acid", "amount_paid", "humidity", "body mass index", "number of rooms"}) {
    EXPECT_EQ(notes_for(name), "");
  }
  EXPECT_HAS(read_file("a.csv", "a_id,b_id,c_id,d_id,e_id\n5,7,9,3,1\n").notes, "e_id");
}

TEST(Columns, CostAsLittleByNameAsByPosition) {
  constexpr int kWidth = 20'000;
  std::string header;
  std::string row;
  for (int column = 0; column < kWidth; ++column) {
    header += concat(column == 0 ? "" : ",", "gene", column);
    row += column == 0 ? "0.5" : ",0.5";
  }
  const auto cost = [&](const std::string& list) {
    const std::clock_t start = std::clock();
    EXPECT_EQ(read_file("a.csv", concat(header, "\n", row, "\n"), with_columns(list)).dims, kWidth);
    return std::clock() - start;
  };
  EXPECT_LT(cost(header), 5 * cost("1-") + CLOCKS_PER_SEC / 4);
}

}  // namespace
}  // namespace flashkmeans::io::test
