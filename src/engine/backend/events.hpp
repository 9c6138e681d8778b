// Every event of the engine, and the lengths of the rings that use them.
#pragma once

#include "engine/backend/device.hpp"

namespace flashkmeans::engine {

constexpr int kPolls = 2;
constexpr int kReturnSlots = 4;
constexpr int kMostBlocksInFlight = 16;
constexpr int kMostDeviceSlots = 6;
constexpr int kMostHostSlots = 64;

/// Those that belong to a ring name its first.
namespace event {
constexpr EventId computed = 0;
constexpr EventId uploaded = 1;
constexpr EventId downloaded = 2;  // Two, in turn.
constexpr EventId polled = 4;
constexpr EventId batch_uploaded = polled + kPolls;  // Two, in turn.
constexpr EventId returned = batch_uploaded + 2;
constexpr EventId block_done = returned + kReturnSlots;
constexpr EventId device_slot_free = block_done + kMostBlocksInFlight;
constexpr EventId host_slot_free = device_slot_free + kMostDeviceSlots;
}  // namespace event

}  // namespace flashkmeans::engine
