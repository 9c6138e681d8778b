#pragma once

#include "engine/call/arguments.hpp"
#include "engine/memory/budgets.hpp"
#include "engine/rows/reader_pool.hpp"

namespace flashkmeans::engine {

/// One device, with what it keeps from call to call.
struct DeviceState {
  DeviceState(const BackendFactory& make_backend, int thread_count)
      : threads(thread_count), backend(make_backend(threads)), memory(*backend.device) {}

  ThreadPool threads;
  Backend backend;
  MemoryPool memory;
  ReaderPool readers;
  std::unique_ptr<Budgets> budgets;
};

struct DeviceReport {
  MemoryPlan memory;
  Timings seconds;
};

enum class Mode { run, plan_only };

/// Plans and runs this member's tasks, one after another. `plan_only` makes no collective call.
DeviceReport schedule(DeviceState& device, Collectives& comm, const Call& call, Mode mode);

}  // namespace flashkmeans::engine
