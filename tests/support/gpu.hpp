#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <string>

#include "flashkmeans/kmeans.hpp"

/// Skips the test, or fails it if FLASHKMEANS_REQUIRE_GPU is set. A function could not return from its caller.
#define SKIP_WITHOUT_A_GPU()                                                                             \
  if (std::string why_none; flashkmeans::list_gpus(&why_none).empty()) {                                 \
    ASSERT_EQ(std::getenv("FLASHKMEANS_REQUIRE_GPU"), nullptr) << "a GPU is required, but " << why_none; \
    GTEST_SKIP() << "no GPU: " << why_none;                                                              \
  }                                                                                                      \
  static_assert(true)
