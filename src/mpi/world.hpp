// What the program needs from MPI. The module that provides it is loaded only under a launcher, so that the program
// starts quickly, and where there is no MPI.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "flashkmeans/export.h"
#include "flashkmeans/resources.hpp"

namespace flashkmeans::mpi {

/// One of the ranks on a machine.
struct Seat {
  int rank = 0;
  int of = 1;
};

/// All ranks of the job. Destroying it ends MPI, which is collective.
class World {
 public:
  virtual ~World() = default;
  [[nodiscard]] virtual Communicator& communicator() = 0;
  [[nodiscard]] virtual Seat seat() const = 0;

  /// Replaces `values` with their maxima over all ranks, apart from the traffic of `communicator`. If that takes longer
  /// than `seconds` it returns false, and the caller must abort.
  virtual bool maximum(std::span<int64_t> values, double seconds) = 0;
  /// Returns once `receive` on the first rank has taken the message, which is shorter than 2 GiB.
  virtual void send_to_first(std::string_view message) = 0;
  [[nodiscard]] virtual std::string receive(int rank) = 0;
  /// Ends every rank.
  virtual void abort(int status) = 0;
};

}  // namespace flashkmeans::mpi

/// Starts MPI. The number in the name changes whenever `World` does.
extern "C" FLASHKMEANS_API flashkmeans::mpi::World* flashkmeans_mpi_start_2();
