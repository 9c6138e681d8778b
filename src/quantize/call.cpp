#include "quantize/call.hpp"

#include <unistd.h>

#include <array>
#include <new>
#include <string_view>

namespace flashkmeans::quantize {

Hardware::Hardware(const Resources& given, std::vector<engine::BackendFactory> factories, const OpsFactory& make_ops)
    : resources(given),
      backends(std::move(factories)),
      state(backends.front(), given.threads > 0 ? given.threads : usable_cores()),
      ops(make_ops(state)) {
  state.budgets = std::make_unique<engine::Budgets>(*state.backend.device, state.memory, resources, engine::Sharers{});
}

Call::Call(Hardware& own, const Options& options, Communicator* ranks)
    : hardware(own),
      ops(*own.ops),
      comm(ranks),
      monitor(options, comm),
      exec{*own.state.backend.device, *own.state.backend.ops, own.state.memory, own.state.threads,
           [this] { monitor.tick(); }},
      on_progress(options.on_progress) {}

void Call::run(Hardware& hardware, const Options& options, Communicator* ranks,
               const std::function<void(Call&)>& work) {
  Call call(hardware, options, ranks);
  const auto leave = [&](bool succeeded) {
    call.exec.device.leave();
    call.exec.memory.end_call();
    hardware.state.budgets->end_call(succeeded);
  };
  try {
    call.exec.device.enter(hardware.resources.stream);
    call.exec.device.synchronize(engine::Lane::compute);  // The stream may still be writing host memory.
    try {
      work(call);
    } catch (const std::bad_alloc&) {
      throw Error(ErrorCode::out_of_memory, "the host is out of memory; try a smaller host memory budget");
    }
    call.exec.device.synchronize(engine::Lane::compute);
    call.comm.meet();
  } catch (...) {
    leave(false);
    if (call.in_engine_) throw;
    call.comm.fail();
  }
  leave(true);
}

void Call::introduce(uint64_t arguments) {
  if (comm.alone()) return;
  struct Introduction {
    uint64_t arguments;
    uint64_t machine;
    uint64_t device;
  };
  std::array<char, 256> machine{};
  gethostname(machine.data(), machine.size() - 1);
  const std::hash<std::string_view> hash;
  const Introduction own{arguments, hash(machine.data()), hash(exec.device.identity())};
  sharers = {0, 0};
  for (const Introduction& other : comm.gather<Introduction>({own})) {
    require(other.arguments == own.arguments, "the ranks were given different quantizers or options");
    sharers.host += other.machine == own.machine ? 1 : 0;
    sharers.device += other.device == own.device ? 1 : 0;
  }
}

void Call::hand_over(const std::function<void()>& work) {
  exec.device.synchronize(engine::Lane::compute);
  in_engine_ = true;
  work();
  in_engine_ = false;
}

RowInput checked_rows(const Rows& rows, const Model& model) {
  require(rows.given() || rows.view.rows == 0, "no rows were given");
  const RowInput input(rows, "the rows");
  require(input.problems() == 1 && rows.view.row_offsets.empty(), "a quantizer takes one matrix, not a batch");
  require(input.dims() == model.dims(), "the rows have " + std::to_string(input.dims()) +
                                            " columns, and the quantizer " + std::to_string(model.dims()));
  return input;
}

}  // namespace flashkmeans::quantize
