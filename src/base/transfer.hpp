#pragma once

#include <cstdint>

namespace flashkmeans {

/// Aligned 64-bit words to copy, or without a source to clear.
struct Transfer {
  void* to = nullptr;
  const void* from = nullptr;
  int64_t bytes = 0;
};

template <class T>
Transfer copying(T* to, const T* from, int64_t count) {
  return {to, from, count * static_cast<int64_t>(sizeof(T))};
}

template <class T>
Transfer clearing(T* array, int64_t count) {
  return copying<T>(array, nullptr, count);
}

}  // namespace flashkmeans
