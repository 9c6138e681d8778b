#include "engine/rows/reader_pool.hpp"

#include <algorithm>
#include <chrono>
#include <system_error>

#include "base/trace.hpp"
#include "flashkmeans/error.hpp"

namespace flashkmeans::engine {

ReaderPool::~ReaderPool() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  has_work_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void ReaderPool::set_limit(int limit) {
  const std::lock_guard lock(mutex_);
  limit_ = limit;
}

void ReaderPool::submit(const std::shared_ptr<Order>& order, std::function<void()> task) {
  const std::lock_guard lock(mutex_);
  try {
    if (threads_.size() < std::min<size_t>(limit_, running_ + tasks_.size() + 1))
      threads_.emplace_back([this] { serve(); });
  } catch (const std::system_error& error) {
    // Under a limit on threads, those that exist do all the work.
    if (threads_.empty())
      throw Error(ErrorCode::out_of_memory, std::string("cannot start a thread to read rows: ") + error.what());
  }
  tasks_.push_back({order, std::move(task)});
  ++order->unfinished;
  has_work_.notify_one();
}

bool ReaderPool::wait(const Order& order) {
  std::unique_lock lock(mutex_);
  // The system clock, because ThreadSanitizer does not see waits on the steady one.
  const auto deadline = std::chrono::system_clock::now() + std::chrono::milliseconds(50);
  if (!finished_.wait_until(lock, deadline, [&] { return order.unfinished == 0; })) return false;
  if (order.failure) std::rethrow_exception(order.failure);
  return true;
}

bool ReaderPool::succeeded(const Order& order) {
  const std::lock_guard lock(mutex_);
  return order.unfinished == 0 && !order.failure;
}

void ReaderPool::abandon() noexcept {
  std::unique_lock lock(mutex_);
  tasks_.clear();
  finished_.wait(lock, [&] { return running_ == 0; });
}

void ReaderPool::serve() {
  std::unique_lock lock(mutex_);
  while (true) {
    has_work_.wait(lock, [&] { return closing_ || (!tasks_.empty() && running_ < limit_); });
    if (closing_) return;
    const Task task = std::move(tasks_.front());
    tasks_.pop_front();
    ++running_;
    lock.unlock();
    std::exception_ptr failure;
    try {
      const TraceRange range("read");
      task.run();
    } catch (...) {
      failure = std::current_exception();
    }
    lock.lock();
    if (!task.order->failure) task.order->failure = std::move(failure);
    --running_;
    if (--task.order->unfinished == 0 || running_ == 0) finished_.notify_all();
  }
}

}  // namespace flashkmeans::engine
