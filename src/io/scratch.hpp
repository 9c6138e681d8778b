// Working memory that readers keep between calls, so that a read allocates nothing.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "base/huge_pages.hpp"

namespace flashkmeans::io {

/// Bytes that only ever grow, and are not initialised.
class Buffer {
 public:
  /// The content is lost when it grows.
  std::byte* reserve(int64_t bytes) {
    if (bytes > capacity_) {
      data_.reset();
      capacity_ = 0;
      data_ = std::make_unique_for_overwrite<std::byte[]>(static_cast<size_t>(bytes));
      capacity_ = bytes;
      prefer_huge_pages(data_.get(), static_cast<size_t>(bytes));
    }
    return data_.get();
  }
  [[nodiscard]] std::byte* data() const { return data_.get(); }

 private:
  std::unique_ptr<std::byte[]> data_;
  int64_t capacity_ = 0;
};

/// Lends out objects, and so holds as many as were ever in use at once.
template <class T>
class Pool {
  struct GiveBack {
    Pool* pool;
    void operator()(T* item) const {
      const std::scoped_lock lock(pool->mutex_);
      pool->idle_.emplace_back(item);
    }
  };

 public:
  using Loan = std::unique_ptr<T, GiveBack>;

  /// The pool that all living readers share, so that a thousand shards need no more memory than one.
  static std::shared_ptr<Pool> shared() {
    static std::mutex mutex;
    static std::weak_ptr<Pool> living;
    const std::scoped_lock lock(mutex);
    auto pool = living.lock();
    if (!pool) living = pool = std::make_shared<Pool>();
    return pool;
  }

  Loan borrow() {
    const std::scoped_lock lock(mutex_);
    if (idle_.empty()) {
      idle_.reserve(++made_);  // Giving back must not throw.
      return Loan(new T(), {this});
    }
    Loan loan(idle_.back().release(), {this});
    idle_.pop_back();
    return loan;
  }

  [[nodiscard]] size_t size() {
    const std::scoped_lock lock(mutex_);
    return made_;
  }

 private:
  std::mutex mutex_;
  std::vector<std::unique_ptr<T>> idle_;
  size_t made_ = 0;
};

}  // namespace flashkmeans::io
