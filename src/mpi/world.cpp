#include "mpi/world.hpp"

#include <chrono>
#include <thread>
#include <vector>

#include "flashkmeans/mpi.hpp"

namespace flashkmeans::mpi {
namespace {

struct Session {
  Session() {
    int provided = 0;
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided);
  }
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session() { MPI_Finalize(); }
};

class MpiWorld final : public World {
 public:
  MpiWorld() {
    MPI_Comm machine = MPI_COMM_NULL;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine);
    MPI_Comm_rank(machine, &seat_.rank);
    MPI_Comm_size(machine, &seat_.of);
    MPI_Comm_free(&machine);
  }

  [[nodiscard]] Communicator& communicator() override { return communicator_; }
  [[nodiscard]] Seat seat() const override { return seat_; }

  bool maximum(std::span<int64_t> values, double seconds) override {
    using Clock = std::chrono::steady_clock;
    in_flight_.assign(values.begin(), values.end());
    MPI_Iallreduce(MPI_IN_PLACE, in_flight_.data(), static_cast<int>(values.size()), MPI_INT64_T, MPI_MAX,
                   MPI_COMM_WORLD, &request_);
    for (const auto start = Clock::now(); !arrived();) {
      if (std::chrono::duration<double>(Clock::now() - start).count() > seconds) return false;
      std::this_thread::sleep_for(std::chrono::microseconds(200));
    }
    std::ranges::copy(in_flight_, values.begin());
    return true;
  }

  void send_to_first(std::string_view message) override {
    MPI_Ssend(message.data(), static_cast<int>(message.size()), MPI_BYTE, 0, 0, MPI_COMM_WORLD);
  }

  [[nodiscard]] std::string receive(int rank) override {
    MPI_Status status;
    MPI_Probe(rank, 0, MPI_COMM_WORLD, &status);
    int bytes = 0;
    MPI_Get_count(&status, MPI_BYTE, &bytes);
    std::string message(bytes, '\0');
    MPI_Recv(message.data(), bytes, MPI_BYTE, rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return message;
  }

  void abort(int status) override { MPI_Abort(MPI_COMM_WORLD, status); }

 private:
  bool arrived() {
    int done = 0;
    MPI_Test(&request_, &done, MPI_STATUS_IGNORE);
    return done != 0;
  }

  Session session_;
  MpiCommunicator communicator_{MPI_COMM_WORLD};
  Seat seat_;
  // A collective cannot be cancelled, so after a timeout MPI still owns these.
  MPI_Request request_ = MPI_REQUEST_NULL;
  std::vector<int64_t> in_flight_;
};

}  // namespace
}  // namespace flashkmeans::mpi

flashkmeans::mpi::World* flashkmeans_mpi_start_2() { return new flashkmeans::mpi::MpiWorld(); }
