// The parts of the program that a run on this machine cannot reach, or not in all their cases.
#include <gtest/gtest.h>

#include <numeric>
#include <random>

#include "cli/placement.hpp"
#include "cli/summary.hpp"
#include "cli/values.hpp"
#include "io/result/whole_pages.hpp"

namespace flashkmeans::cli {
namespace {

constexpr int64_t kGiB = int64_t{1} << 30;

Machine machine_with(int gpus) {
  Machine machine = {.cores = 64, .usable_cores = 32};
  for (int index = 0; index < gpus; ++index) machine.gpus.push_back({index, "card", 90, 80 * kGiB});
  return machine;
}

std::string device_for(const std::string& wanted, mpi::Seat seat, int gpus) {
  return share_machine({.device = wanted}, seat, machine_with(gpus)).device;
}

TEST(Placement, RanksTakeGpusInTurn) {
  EXPECT_EQ(device_for("auto", {2, 4}, 4), "cuda:2");
  EXPECT_EQ(device_for("cuda", {5, 8}, 4), "cuda:1");
  EXPECT_EQ(device_for("cuda", {1, 2}, 8), "cuda:1");
  EXPECT_EQ(device_for("cuda:all", {1, 2}, 4), "cuda:1,3");
  EXPECT_EQ(device_for("cuda:3,2", {1, 2}, 4), "cuda:2");
  EXPECT_EQ(device_for("cuda:all", {0, 1}, 4), "cuda:all");
  EXPECT_EQ(device_for("cpu", {1, 2}, 4), "cpu");
  EXPECT_EQ(device_for("auto", {1, 2}, 0), "auto");
}

TEST(Placement, RanksShareTheCores) {
  EXPECT_EQ(share_machine({}, {1, 4}, machine_with(0)).threads, 16);
  EXPECT_EQ(share_machine({}, {0, 128}, machine_with(0)).threads, 1);
  EXPECT_EQ(share_machine({}, {0, 2}, {.cores = 64, .usable_cores = 4}).threads, 4);
  EXPECT_EQ(share_machine({.threads = 3}, {1, 4}, machine_with(0)).threads, 3);
}

TEST(Values, SizesAreInPowersOf1024) {
  EXPECT_EQ(parse_size("64M"), 64 << 20);
  EXPECT_EQ(parse_size("1.5g"), 3 * kGiB / 2);
  EXPECT_EQ(parse_size("8GiB"), 8 * kGiB);
  EXPECT_EQ(parse_size("4096"), 4096);
  for (const char* wrong : {"", "M", "0", "-1G", "8X", "8 G", "nanG", "1e30T"})
    EXPECT_THROW(parse_size(wrong), Error) << wrong;
}

TEST(Values, CountsMayBeWrittenWithAnExponent) {
  EXPECT_EQ(parse_count("1e9", 1, kGiB), 1'000'000'000);
  EXPECT_EQ(parse_count("1_000", 1, kGiB), 1000);
  EXPECT_EQ(parse_count("010", 1, kGiB), 10);
  for (const char* wrong : {"", "0", "1.5", "2e9", "3k", "nan", "inf"})
    EXPECT_THROW(parse_count(wrong, 1, kGiB), Error) << wrong;
}

TEST(Values, AreShownForPeople) {
  EXPECT_EQ(count_text(1'234'567), "1,234,567");
  EXPECT_EQ(count_text(1, "row"), "1 row");
  EXPECT_EQ(size_text(3 * kGiB / 2), "1.5 GiB");
  EXPECT_EQ(duration_text(0.0123), "12 ms");
  EXPECT_EQ(duration_text(59.97), "1 min 00 s");
  EXPECT_EQ(duration_text(4380), "1 h 13 min");
  EXPECT_EQ(shell_word("it's here"), R"('it'\''s here')");
}

TEST(ClusterSizes, ImbalanceIsOneForEqualClusters) {
  EXPECT_EQ(ClusterSizes(std::vector<int64_t>{5, 5, 5}).imbalance, 1);
  const ClusterSizes skewed(std::vector<int64_t>{0, 8, 0, 0});
  EXPECT_EQ(std::tuple(skewed.smallest, skewed.largest, skewed.empty, skewed.imbalance), std::tuple(0, 8, 3, 4.0));
}

TEST(WholePages, PiecesInAnyOrderMakeTheFileAndLittleIsLeftOver) {
  std::mt19937 random(1);
  std::string content(1'000'000, '\0');
  std::ranges::generate(content, random);
  for (const int64_t piece : {1000, 62'500, 200'000}) {
    const io::StagedFile file(testing::TempDir() + "whole_pages");
    std::vector<int64_t> order(content.size() / piece);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::shuffle(order, random);
    constexpr int64_t kStart = 4099;
    io::WholePageWriter pages(file);
    for (const int64_t index : order) pages.write(kStart + index * piece, &content[index * piece], piece);
    EXPECT_LT(pages.leftovers().size(), 2 * io::WholePageWriter::kPageBytes);
    io::write_leftovers(file, pages.leftovers());
    std::string written(content.size(), '\0');
    file.read(kStart, written.data(), std::ssize(written));
    EXPECT_TRUE(written == content) << piece;
  }
}

}  // namespace
}  // namespace flashkmeans::cli
