#include <gtest/gtest.h>
#include <sys/resource.h>

#include <array>
#include <cmath>
#include <cstdlib>

#include "base/random.hpp"
#include "formats/samples.hpp"
#include "io/text.hpp"

namespace flashkmeans::io::test {
namespace {

const Values kCellValues = {1.5, -2, 30, 4, 1250.25, 6, 0.5, 8, 9};
const std::string kLines = "1.5,-2,30\n4,1250.25,6\n0.5,8,9\n";

std::string replaced(std::string_view text, std::string_view from, std::string_view to) {
  const size_t at = text.find(from);
  if (at == std::string_view::npos) return std::string(text);
  return concat(text.substr(0, at), to, replaced(text.substr(at + from.size()), from, to));
}

std::string utf16(std::u16string_view text, bool big_endian) {
  const std::string bytes(reinterpret_cast<const char*>(text.data()), 2 * text.size());
  return big_endian ? byte_swapped(bytes, 2) : bytes;
}

Reading read_text(std::string_view content, const InputOptions& options = {}) {
  return read_file("table.csv", content, options);
}

template <class T>
InputOptions with(std::optional<T> TextOptions::* option, T value) {
  InputOptions options;
  options.text.*option = value;
  return options;
}

/// A file that holds `kCellValues`. It gets a note with this in it, or no note at all.
void expect_same(std::string_view content, const char* note = nullptr, const InputOptions& options = {}) {
  const Reading reading = read_text(content, options);
  EXPECT_EQ(reading.error, "") << content;
  EXPECT_EQ(reading.dims, 3) << content;
  EXPECT_EQ(reading.values, kCellValues) << content;
  if (note == nullptr) {
    EXPECT_EQ(reading.notes, "") << content;
  } else {
    EXPECT_HAS(reading.notes, note) << content;
  }
}

void expect_refused(std::string_view content, const char* cause, const InputOptions& options = {}) {
  EXPECT_HAS(read_text(content, options).error, cause) << content.substr(0, 200);
}

TEST(Text, TakesAnySeparatorLineEndAndHeader) {
  for (const std::string separator : {",", ", ", ";", " ; ", "\t", "|", " ", "   "}) {
    for (const std::string end : {"\n", "\r\n", "\r", "\r\r\n", "\n\n", " \n"}) {
      for (const std::string header : {"", "\xef\xbb\xbf", "a,b,c\n", "\xef\xbb\xbf\"a\",\"b\",\"c\"\n", "# a,b,c\n"}) {
        expect_same(replaced(replaced(header + kLines, ",", separator), "\n", end));
      }
    }
  }
  expect_same(kLines.substr(0, kLines.size() - 1));
  expect_same(replaced(kLines, "\n", ",\n") + ",,,\n,,,\n\x1a");
  expect_same("1.5,-2,30,\n4,1250.25,6\n0.5,8,9,,\n");
  expect_same(concat("sep=:\n", replaced(kLines, ",", ":")));
  expect_same(replaced(kLines, ",", "~"), nullptr, with(&TextOptions::separator, '~'));
  expect_same("```csv\n" + kLines + "# the end\n```\n");
  expect_same(
      "a,b,c\n1.5,-2,30\n\xef\xbb\xbf"
      "a,b,c\n4,1250.25,6\n0.5,8,9\n");
  EXPECT_EQ(read_file("no_extension", kLines).values, kCellValues);
}

TEST(Text, DecodesUtf16AndGzip) {
  const std::u16string wide = u"größe,点,\U0001d465\r\n1.5,\u22122,30\r\n4,1250.25,6\r\n0.5,8,9";
  for (const bool big : {false, true}) {
    expect_same(utf16(u"\ufeff" + wide, big), nullptr, with_columns("größe,点,\U0001d465"));
    expect_same(utf16(std::u16string(kLines.begin(), kLines.end()), big));
    expect_same(gzipped(utf16(u"\ufeff" + wide, big)));
  }
  expect_same(utf16(u"\ufeffa" + std::u16string(1, char16_t{0xd83d}) + wide, false));
  expect_same("gr\xf6\xdf,b,c\n" + kLines);
  expect_same(gzipped(kLines.substr(0, 12)) + gzipped(kLines.substr(12)) + std::string(9, '\0'));

  std::string damaged = gzipped(kLines);
  damaged[damaged.size() - 6] ^= 1;
  expect_refused(damaged, "damaged");
  expect_refused(gzipped(bytes_of<float>(kCellValues)), "gunzip");
  expect_refused(utf16(u"\ufeff" + wide, false) + "9", "truncated");
}

TEST(Text, ReadsNumbersAsPeopleWriteThem) {
  expect_same("+1.5,\u22122,3E1\n4.,1.25025D+03,\"6\"\n.5,08,9.000000000000000000e+00\n");
  expect_same("1,5;-2;30\n4;1250,25;6\n0,5;8;9\n");
  expect_same("1,5 -2 30\n4 1250,25 6\n0,5 8 9\n");
  expect_same("\"1,5\",-2,30\n4,\"1.250,25\",6\n\"0,5\",8,9\n");
  expect_same("1,5;-2;30\n4;1\u00a0250,25;6\n0,5;8;9\n");
  expect_same("1.5,-2,30\n4,\"1,250.25\",6\n0.5,8,9\n");
  expect_same("1.5;-2;30\n4;1'250.25;6\n0.5;8;9\n");
  EXPECT_EQ(read_text("1e-999,5e-324\n0.1,1e100\n").values, (Values{0, 5e-324, 0.1, 1e100}));
  EXPECT_TRUE(std::signbit(read_text("-0,3\n").values.at(0)));
}

TEST(Text, AsksWhenTheDecimalMarkIsInDoubt) {
  for (const std::string file : {"1,234;5\n", "1.234;5\n", "1,234\t5\n"}) {
    expect_refused(file, "--decimal");
    const bool has_comma = file[1] == ',';
    EXPECT_EQ(read_text(file, with(&TextOptions::decimal_comma, has_comma)).values, (Values{1.234, 5}));
    EXPECT_EQ(read_text(file, with(&TextOptions::decimal_comma, !has_comma)).values, (Values{1234, 5}));
  }
  EXPECT_EQ(read_text("1.234,5\n").values, (Values{1.234, 5}));
  EXPECT_EQ(read_text("1.234;5\n0,5;7\n").values, (Values{1234, 5, 0.5, 7}));
  expect_refused("1,5;2,5\n3,5;4.5\n", "line 2, column 2");
  expect_refused("1,5\n2\n3,25\n", "line 2 has 1 cell");
  expect_refused("mass\n1,5\n2,25\n", "--decimal comma");
  EXPECT_EQ(read_text("mass\n1,5\n2,25\n", with(&TextOptions::decimal_comma, true)).values, (Values{1.5, 2.25}));
  expect_refused("a,b\n1,234.5,7\n2,345.5,8\n", "names 2 columns, but the rows have 3");
}

TEST(Text, SkipsTitlesAndSaysSo) {
  expect_same("My table\n\na,b,c\n" + kLines, "line 1 is");
  expect_same("My table,,\n,,\na,b,c\n" + kLines, "line 1 is");
  expect_same("Exported,2024-01-31\nRows,3\n\na,b,c\n" + kLines, "lines 1 to 2");
  expect_same("Results of 2024\n" + replaced(kLines, ",", " "), "line 1 is");
  expect_same("a,b,c\n(m),kg,%\n" + kLines, "line 2 is", with_columns("a,b,c"));
  expect_same("a,b,c\n-,-,-\n" + kLines, "line 2 is");
  expect_same("size,,other\na,b,c\n" + kLines, "line 1 is", with_columns("a,b,c"));
  expect_same("1.5,-2,30\n,,\n4,1250.25,6\n0.5,8,9\n", "empty rows");
  const std::string words = "3 3\nthe 1.5 -2 30\n\" 4 1250.25 6\ninch\" 0.5 8 9\n";
  expect_same(words, "as text");
  expect_refused(replaced(words, "3 3", "4 3"), "announces 4 rows");
}

TEST(Text, ReadsWordsThatLookLikeComments) {
  for (const std::string separator : {" ", "\t", " , "}) {
    for (const char* word : {"#", "##", "```", "```c", "#1", "%", "\"", "nan"}) {
      for (int row = 0; row < 3; ++row) {
        std::array<std::string, 3> words = {"the", "of", "and"};
        words.at(row) = word;
        const std::string rows = concat(words[0], " 1.5 -2 30\n", words[1], " 4 1250.25 6\n", words[2], " 0.5 8 9\n");
        expect_same(replaced(rows, " ", separator), "as text");
        if (separator == " ") expect_same("3 3\n" + rows, "as text");
      }
    }
  }
  expect_same("# 1.5 -2 30\n## 4 1250.25 6\n# made by hand\n# old 1 2 3\nand 0.5 8 9\n", "skipped as comments: 1");
  expect_same("1.5 -2 30\n# 7 7\n# 7 7 7\n4 1250.25 6\n0.5 8 9\n");
  expect_same("a,1.5,-2,30\n# of cats,7,7,7\nb,4,1250.25,6\nc,0.5,8,9\n", "look like rows are skipped as comments: 1");
  std::string far;
  for (int row = 0; row < 50'000; ++row) far += "word 5 7\n";
  EXPECT_EQ(read_text(far + "# 5 9\n").values.back(), 9);
}

TEST(Text, ObeysTheShapeThatWordVectorsAnnounce) {
  expect_same("3 3\n17 1.5 -2 30\n4 4 1250.25 6\n99 0.5 8 9\n", "as text");
  expect_same("3 3\nthe 1.5 -2 30\nof 4 1250.25 6\ntotal 0.5 8 9\n", "as text");
  expect_same("3 3\n" + replaced(kLines, ",", " "));
  InputOptions skipping;
  skipping.skip_missing = true;
  expect_same("4 3\nthe 1.5 -2 30\n# nan 7 7\nof 4 1250.25 6\n# 0.5 8 9\n", "as text", skipping);
}

TEST(Text, NamesTheFlagForWordsWithSpaces) {
  InputOptions options;
  options.raw_dims = 3;
  for (const char* header : {"", "3 3\n"}) {
    for (const char* rows :
         {"the 1.5 -2 30\n. . . 4 1250.25 6\nof 0.5 8 9\n", "route 66 1.5 -2 30\nof 4 1250.25 6\na 0.5 8 9",
          "new york 1.5 -2 30\nparis 4 1250.25 6\nlos angeles\t0.5 8 9\n"}) {
      expect_refused(concat(header, rows), "give --dims 3");
      expect_same(concat(header, rows), "as text", options);
    }
  }
  expect_refused(kLines, "not a word and 3 numbers", options);
  expect_refused("the 1.5 -2 30\nof 4 1250.25 6\nand 0.5 8\n", "line 3 has 3 cells", options);
}

TEST(Text, NamesTheFlagForRunsOfTabs) {
  for (const char* file :
       {"1.5\t-2\t30\n4\t\t1250.25\t6\n0.5\t8\t9\n", "1.5\t\t-2\t30\n4\t1250.25\t6\n0.5\t\t8\t9\n",
        "1.5\t\t-2\t30\n4\t1250.25\t\t6\n0.5\t8\t9\t\n", "a\t\tb\tc\n1.5\t-2\t30\n4\t1250.25\t6\n0.5\t8\t9\n"}) {
    expect_refused(file, "give --separator blank");
    expect_same(file, nullptr, with(&TextOptions::separator, ' '));
  }
  for (const char* missing : {"5\t7\t3\n5\t\t3\n5\t7\t3\n", "a\tb\tc\n5\t\t3\n5\t7\t\n\t7\t3\n"}) {
    expect_refused(missing, "is empty. Mend it");
  }
}

TEST(Text, ObeysArffDeclarations) {
  const std::string header =
      "% it's a comment\n@RELATION 'my points'\n\n@attribute 'the length' REAL\n@ATTRIBUTE who string\n"
      "@attribute\tb\tnumeric\n@attribute class{1,2}\n@attribute c integer [0, 99]\n@DATA\n";
  const std::string file = header + "% first\n1.5,'a, b',-2,1,30\n4,?,1250.25,2,6\n\n0.5, \"c\", 8, 1, 9\n%\n";
  expect_same(file, "column 4 (\"class\")");
  EXPECT_EQ(read_text(file).column_names, (std::vector<std::string>{"the length", "b", "c"}));
  EXPECT_EQ(read_text(file, with_columns("class")).values, (Values{1, 2, 1}));
  expect_refused(header + "?,a,1,1,1\n", "line 10, column 1");
  expect_refused(header + "1,a,1,1\n", "line 10 has 4 cells");
  expect_refused(header + "{0 1.5, 2 -2}\n", "sparse ARFF");
  expect_refused(header, "no rows");
  expect_refused(header.substr(0, header.size() - 6), "no @data");
}

TEST(Text, NamesFormatsThatAreNoTables) {
  expect_refused("{\"id\": 1, \"vector\": [0.5, 1.5, 2.5]}\n{\"id\": 2, \"vector\": [3.5, 1.5, 2.5]}\n", "JSON");
  expect_refused("[[0.5, 1.5], [2.5, 3.5]]", "JSON");
  expect_refused("1 1:0.5 3:2\n-1 2:1.5 3:4\n", "LIBSVM");
  expect_same("{\"title\": \"points\"}\n\n" + kLines, "line 1 is");
}

TEST(Text, TellsNumberedHeadersFromRows) {
  expect_same(",0,1,2\n7,1.5,-2,30\n3,4,1250.25,6\n5,0.5,8,9\n", "as an index");
  EXPECT_EQ(read_text("0,1,2\n0.5,1.5,2.5\n").values, (Values{0.5, 1.5, 2.5}));
  const std::string doubtful = "0,1,2,3\n7,7,7,7\n";
  expect_refused(doubtful, "--header");
  EXPECT_EQ(read_text(doubtful, with(&TextOptions::header, true)).values, Values(4, 7));
  EXPECT_EQ(read_text(doubtful, with(&TextOptions::header, false)).values.size(), 8);
  expect_refused("country,2019,2020,2021\nPeru,5,7,6\nChad,1,3,2\n", "--header");
  expect_refused("a,b,c\n" + kLines, "line 1", with(&TextOptions::header, false));
  EXPECT_EQ(read_text("1,2,3\n4,5,6\n").values, (Values{1, 2, 3, 4, 5, 6}));
}

TEST(Text, LeavesOutWhatIsNoFeature) {
  expect_same("name,a,b,c\nNew York 5,1.5,-2,30\n\"a,\"\"b\"\"\nc\",4,1250.25,6\n\"x,0.5,8,9\n",
              "as text: column 1 (\"name\")");
  expect_same("item 1\t1.5\t-2\t30\nitem 2\t4\t1250.25\t6\nitem 3\t0.5\t8\t9\n", "as text");
  for (const char* text :
       {"2024-01-31T10:00:00Z", "1/31/24", "31.01.2024", "1 Jan 2024", "10:30:00", "a bold \x1b[1m word"}) {
    expect_same(replaced(kLines, "\n", concat(",", text, "\n")), "as text: column 4");
  }
  for (const char* amount : {"12 kg", "12 lbs", "$12", "12%", "(12)", "1 2 3"}) {
    expect_refused(replaced(kLines, "\n", concat(",", amount, "\n")), "--drop-columns 4");
  }
  expect_same(replaced(kLines, ",", ",,"), "as empty: column 2, column 4");
  expect_same("ID,a,b,c\n11,1.5,-2,30\n12,4,1250.25,6\n13,0.5,8,9\n", "as an index");
  expect_same("\"a\" \"b\" \"c\"\n\"1\" 1.5 -2 30\n\"2\" 4 1250.25 6\n\"3\" 0.5 8 9\n", "as an index");
  expect_same("     a    b   c\n0  1.5   -2  30\n1  4  1250.25  6\n2  0.5  8  9\n", "as an index");
  expect_same("a,b,c,d\n" + replaced(kLines, "\n", ",\n"), "as empty: column 4");
  expect_same("n,embedding\n7,\"[1.5, -2, 30]\"\n2,\"[ 4 1250.25\n 6]\"\n9,\"[0.5,8,9]\"\n", "holds vectors");
  expect_same("[1.5, -2, 30]\n[4, 1250.25, 6]\n[0.5, 8, 9]\n");

  std::string numbered;
  for (int row = 0; row < 30; ++row) numbered += concat("5\t", 100 + row, "\n");
  const Reading reading = read_text(numbered);
  EXPECT_EQ(reading.dims, 2);
  EXPECT_HAS(reading.notes, "--drop-columns 2");

  const Reading labelled = read_text("Date,x,label\n45304,1.5,2\n45336,2.5,0\n");
  EXPECT_EQ(labelled.dims, 3);
  EXPECT_HAS(labelled.notes, "--drop-columns 1");
  EXPECT_HAS(labelled.notes, "--drop-columns 3");
}

TEST(Text, TakesTheColumnsThatAreAskedFor) {
  const std::string file = "c,price,a,b-1\n30,$1,1.5,-2\n6,$2,4,1250.25\n9,$3,0.5,8\n";
  for (const char* columns : {"a,b-1,c", "3-4,1", "3-,C", " A , 4, \"c\""})
    expect_same(file, nullptr, with_columns(columns));
  EXPECT_EQ(read_text(file, with_columns("", "price,3-")).values, (Values{30, 6, 9}));
  expect_refused(file, "--drop-columns 2");
  expect_refused(file, "no column \"z\"", with_columns("z"));
  expect_refused(file, "from 1 to 4", with_columns("0"));
  expect_refused(file, "from 1 to 4", with_columns("2-5"));
  expect_refused(file, "no numeric column", with_columns("", "1-"));
  expect_refused("a,a\n1,2\n", "several columns", with_columns("a"));
  expect_refused("0,1,2\n0.5,1.5,2.5\n", "both a position and the name", with_columns("1"));
}

TEST(Text, NamesTheLineOfABadRowWhereverItIs) {
  const std::vector<std::string> bad_rows = {
      "1,2",      "1,2,3,4",   ",2,3",     "1,2,",    "N/A,2,3", "#N/A,2,3", "1,12kg,3", "abc,2,3", "nan,nan,nan",
      "1,-inf,3", "1,1e999,3", "0x10,2,3", "(1),2,3", "1,2-,3",  "1,\"2,3",  "1,2 2,3",  "1,--2,3", "1,\"1,2,3\",3"};
  for (const std::string& row : bad_rows) {
    expect_refused(concat(row, "\n", kLines), "line 1");
    expect_refused(concat("a,b,c\n", row, "\n", kLines), "line 2");
    expect_refused(concat(kLines, row, "\n", kLines), "line 4");
    expect_refused(concat(kLines, "\n", row), "line 5");
  }
  expect_refused("n,a\n\"x\ny\",1\nz,2\nw,nan\n", "line 5, column 2 (\"a\"): \"nan\" is NaN");
  expect_refused("n,a,b\nx,,\ny,1,2\nz,3,4\n", "line 2");
  expect_refused("n,a\nx,1\ny,5\nTotal,6\n", "totals");
  expect_refused("v\n\"[1,2]\"\n\"[1,2,3]\"\n", "line 3");
  expect_refused("%%MatrixMarket matrix coordinate real general\n3 3 1\n1 1 0.5\n", "Matrix Market");
  expect_refused("a,b,c\n", "no rows");
  expect_refused("\n\n", "no rows");
  EXPECT_HAS(read_text("a,b\n5,2\n\n# note\n3,4\n5,6\n").last_row, "line 6");
}

TEST(Text, ChecksRowsFarBelowTheSample) {
  std::string top;
  for (int row = 0; row < 100'000; ++row) top += "7;;3\r\n";
  expect_refused(top + "7;1;3\r\n", "line 100001, column 2");
  expect_refused(top + "7;;1.234\r\n", "--decimal");
  EXPECT_EQ(read_text(top + "7;;1,5\r\n7;;1.234\r\n").values.back(), 1234);
  expect_refused(concat(top, "\"", std::string(33 << 20, '7')), "never closes");
}

TEST(Text, KeepsEveryBitAcrossBlocksAndTheSpillFile) {
  constexpr int64_t kColumns = 7;
  Values values = small_numbers(130'000 * kColumns);
  for (size_t i = 300'000; i < 500'000; ++i) values[i] /= -8;
  for (size_t i = 600'000; i < 650'000; ++i)
    values[i] = std::ldexp(RandomStream{}.uniform(i), static_cast<int>(i % 600) - 300);
  std::string file;
  for (size_t i = 0; i < values.size(); ++i) {
    append(file, values[i]);
    file += i % kColumns == kColumns - 1 ? ",\"a\r\nb\"\r\n" : ",";
  }
  InputOptions options;
  options.memory_budget = 8 << 20;
  const Reading reading = read_file("large.csv.gz", gzipped(file), options);
  EXPECT_EQ(reading.error, "");
  EXPECT_TRUE(reading.values == values);
  EXPECT_EQ(read_text("5,255\n").type, DType::u8);
  EXPECT_EQ(read_text("5,-0.25\n").type, DType::f32);
  EXPECT_EQ(read_text("5,0.1\n").type, DType::f64);
}

TEST(Text, StopsWhenInterrupted) {
  std::string file;
  for (int row = 0; row < 200'000; ++row) file += "5,7\n";
  InputOptions options;
  options.check_interrupt = [calls = std::make_shared<int>()] {
    if (++*calls == 2) throw Error(ErrorCode::io, "interrupted");
  };
  expect_refused(file, "interrupted", options);
}

TEST(Text, ReadsTheWidestRows) {
  std::string row;
  for (int64_t i = 0; i < kMaxDims; ++i) row += "0.125 ";
  EXPECT_EQ(read_text(row + "\n" + row + "\n" + row).values, Values(3 * kMaxDims, 0.125));
  expect_refused(row + "1", "limit");
}

TEST(Text, RefusesShardsWhoseColumnsAreInAnotherOrder) {
  const Folder folder;
  folder.save("1.csv", "a,b\n5,7\n");
  folder.save("2.csv", "b,a\n9,4\n");
  EXPECT_HAS(read_path(folder.path("")).error, "2.csv");
  EXPECT_EQ(read_path(folder.path(""), with_columns("a,b")).values, (Values{5, 7, 4, 9}));
}

TEST(TextDeathTest, SpillsMoreShardsThanDescriptorsAndNamesAMissingFolder) {
  const Folder folder;
  for (int shard = 0; shard < 200; ++shard) folder.save(concat(shard, ".csv"), concat("x,y\n7,", shard, "\n"));
  InputOptions options;
  options.memory_budget = 1;
  const auto read_with_few_descriptors = [&] {
    const rlimit few = {64, 64};
    setrlimit(RLIMIT_NOFILE, &few);
    const Values values = read_path(folder.path(""), options).values;
    setenv("TMPDIR", folder.path("absent").c_str(), 1);
    std::fputs(read_path(folder.path(""), options).error.c_str(), stderr);
    _exit(values.size() == 400 && values.back() == 199 ? 0 : 1);
  };
  EXPECT_EXIT(read_with_few_descriptors(), testing::ExitedWithCode(0), "Set TMPDIR");
}

}  // namespace
}  // namespace flashkmeans::io::test
