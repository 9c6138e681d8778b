// The processes of one job, which succeed or fail together.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "cli/console.hpp"
#include "mpi/world.hpp"

namespace flashkmeans::cli {

/// Another rank has failed and says why.
struct PeerFailure {
  int status = 1;
};

/// A job of one process, until `join` finds that a launcher started more.
class Ranks {
 public:
  /// The number of this process as the launcher gave it, or 0.
  static int launcher_rank();
  /// Under mpirun or srun, starts MPI. Throws if there are other ranks and they cannot be reached.
  void join();

  [[nodiscard]] int rank() const { return world_ ? world_->communicator().rank() : 0; }
  [[nodiscard]] int size() const { return world_ ? world_->communicator().size() : 1; }
  [[nodiscard]] mpi::Seat seat() const { return world_ ? world_->seat() : mpi::Seat{}; }
  [[nodiscard]] bool leads() const { return rank() == 0; }
  [[nodiscard]] Communicator* communicator() const { return world_ ? &world_->communicator() : nullptr; }

  using Values = std::array<int64_t, 4>;
  /// Waits for all ranks and returns the maxima of their values. Throws `PeerFailure` if one came to `fail` instead.
  /// A signal that any rank has got becomes everyone's.
  Values meet(const Values& values = {});
  /// All ranks call it. On the leader, `take` gets the message of each other rank in turn.
  void collect(std::string_view own, const std::function<void(std::string_view)>& take);

  /// Ends the job after a failure here, and returns the exit status. Of all ranks that fail, one prints its message;
  /// one that knows the cause is preferred.
  int fail(int status, const std::string& message, bool knows_cause, const Console& console);

 private:
  std::unique_ptr<mpi::World> world_;
};

}  // namespace flashkmeans::cli
