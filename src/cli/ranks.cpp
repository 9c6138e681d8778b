#include "cli/ranks.hpp"

#include <dlfcn.h>

#include <chrono>
#include <cstdlib>
#include <limits>
#include <thread>

#include "cli/interrupts.hpp"
#include "cli/values.hpp"
#include "io/module.hpp"

namespace flashkmeans::cli {
namespace {

constexpr const char* kModule = "libflashkmeans_mpi.so";
constexpr const char* kWayOut = "To run each process as a job of its own, set FLASHKMEANS_MPI=off.";

struct Launcher {
  const char* size;
  const char* rank;
};

/// Open MPI, MVAPICH, MPICH and its kin, then srun. SLURM_NTASKS will not do: it is set in the batch script too.
constexpr std::array<Launcher, 4> kLaunchers = {{{"OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"},
                                                 {"MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_RANK"},
                                                 {"PMI_SIZE", "PMI_RANK"},
                                                 {"SLURM_STEP_NUM_TASKS", "SLURM_PROCID"}}};

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

struct Launch {
  int64_t size = 1;  ///< 0 if the launcher does not say.
  int64_t rank = 0;
};

Launch find_launch() {
  const auto number = [](const char* name) { return std::strtoll(variable(name).c_str(), nullptr, 10); };
  if (variable("FLASHKMEANS_MPI") == "off") return {};
  for (const Launcher& launcher : kLaunchers) {
    if (number(launcher.size) > 0) return {number(launcher.size), number(launcher.rank)};
  }
  return variable("PMIX_RANK").empty() ? Launch{} : Launch{0, number("PMIX_RANK")};
}

mpi::World* start_mpi() {
  // Open MPI's own plug-ins need its symbols to be global.
  const io::ModuleEntry start = io::load_module(kModule, "flashkmeans_mpi_start_2", RTLD_NOW | RTLD_GLOBAL);
  if (start.function != nullptr) return reinterpret_cast<decltype(&flashkmeans_mpi_start_2)>(start.function)();
  const std::string cause = start.failure.empty()
                                ? concat("this flashkmeans was built without MPI (there is no ", kModule, ")")
                                : concat("MPI cannot be loaded (", start.failure, ")");
  throw Error(ErrorCode::io, concat("started as one of several ranks, but ", cause, ". ", kWayOut));
}

/// What ranks tell each other. The maximum of `complaint` picks the rank that reports a failure, and its status.
struct Message {
  int64_t complaint = 0;
  int64_t signal = 0;
  Ranks::Values values = {};
};

constexpr int64_t kStatuses = 256;

bool exchange(mpi::World& world, Message& message, double seconds) {
  const Ranks::Values& values = message.values;
  std::array<int64_t, 6> words = {message.complaint, Interrupts::signal(), values[0], values[1], values[2], values[3]};
  if (!world.maximum(words, seconds)) return false;
  message = {words[0], words[1], {words[2], words[3], words[4], words[5]}};
  if (message.signal != 0) Interrupts::adopt(static_cast<int>(message.signal));
  return true;
}

}  // namespace

int Ranks::launcher_rank() { return static_cast<int>(find_launch().rank); }

void Ranks::join() {
  const Launch launch = find_launch();
  if (launch.size == 1 || world_) return;
  std::unique_ptr<mpi::World> world(start_mpi());
  const int joined = world->communicator().size();
  if (launch.size != 0 && joined != launch.size) {
    throw Error(
        ErrorCode::io,
        concat("started as one of ", launch.size, " ranks, but MPI joined ", joined,
               ": use the launcher of the MPI that flashkmeans was built with, or `srun --mpi=pmix`. ", kWayOut));
  }
  world_ = std::move(world);
}

Ranks::Values Ranks::meet(const Values& values) {
  if (!world_) return values;
  Message message = {.values = values};
  exchange(*world_, message, std::numeric_limits<double>::infinity());
  if (message.complaint != 0) throw PeerFailure{static_cast<int>(message.complaint % kStatuses)};
  return message.values;
}

void Ranks::collect(std::string_view own, const std::function<void(std::string_view)>& take) {
  meet();  // A rank that has failed would never send.
  if (!leads()) return world_->send_to_first(own);
  for (int other = 1; other < size(); ++other) take(world_->receive(other));
}

int Ranks::fail(int status, const std::string& message, bool knows_cause, const Console& console) {
  if (!world_) {
    // Ranks that could not join most likely fail alike. The launcher ends the others once the first has said why.
    if (launcher_rank() != 0) std::this_thread::sleep_for(std::chrono::seconds(2));
    if (Interrupts::signal() == 0) console.error(message);
    return status;
  }
  const std::string signed_message = leads() ? message : concat(message, " (on rank ", rank(), ")");
  const int64_t own = ((knows_cause ? size() : 0) + size() - rank()) * kStatuses + status;
  // The others may be deep in other work. Later ranks wait longer, so that usually only one gives up on them.
  const double patience = (knows_cause ? 3 : 20) + 5.0 * rank() / size();
  Message agreed = {.complaint = own};
  if (!exchange(*world_, agreed, patience)) {
    console.error(signed_message);
    world_->abort(status);
  }
  if (agreed.complaint == own && agreed.signal == 0) console.error(signed_message);
  return static_cast<int>(agreed.complaint % kStatuses);
}

}  // namespace flashkmeans::cli
