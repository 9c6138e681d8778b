#include "api/self_check.hpp"

#include "engine/harness.hpp"

namespace flashkmeans::test {
namespace {

TEST(SelfCheck, ReportsADeviceThatGoesWrong) {
  SimulatedGpu gpu(1);
  gpu.drops_lane_waits = true;
  gpu.failing_call = 0;
  const api::DeviceCheck check = {"cuda:0", std::nullopt, {api::check_path("broken", gpu.factory())}};
  EXPECT_FALSE(check.passes());
  ASSERT_GT(check.paths[0].faults.size(), 1U);
  EXPECT_EQ(check.paths[0].faults[0], "few centroids: simulated fault");
}

}  // namespace
}  // namespace flashkmeans::test
