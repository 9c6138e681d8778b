#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

namespace flashkmeans::engine {

/// Threads that fetch rows while the caller's thread drives the device. They start on first use and then stay.
class ReaderPool {
 public:
  /// Tasks that are awaited together.
  struct Order {
    int unfinished = 0;
    std::exception_ptr failure;
  };

  ReaderPool() = default;
  ReaderPool(const ReaderPool&) = delete;
  ReaderPool& operator=(const ReaderPool&) = delete;
  ~ReaderPool();

  /// How many tasks may run at once.
  void set_limit(int limit);
  void submit(const std::shared_ptr<Order>& order, std::function<void()> task);
  /// Returns false after a short while if the order is not done. Throws what a task threw.
  bool wait(const Order& order);
  /// Whether the order is done and no task threw.
  bool succeeded(const Order& order);
  /// Drops the tasks that have not started and waits for the others.
  void abandon() noexcept;

 private:
  struct Task {
    std::shared_ptr<Order> order;
    std::function<void()> run;
  };
  void serve();

  std::mutex mutex_;
  std::condition_variable has_work_;
  std::condition_variable finished_;
  std::deque<Task> tasks_;
  int limit_ = 1;
  int running_ = 0;
  bool closing_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace flashkmeans::engine
