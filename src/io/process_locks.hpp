#pragma once

#include <pthread.h>

#include <memory>
#include <mutex>

namespace flashkmeans::io {

/// The locks on what the whole process shares. `fork` waits for them, so that a child never finds one held by a thread
/// that it lacks. Do not call the user's code while holding one.
struct ProcessLocks {
  std::recursive_mutex hdf5;
  std::mutex descriptors;
  std::mutex spill;

  static ProcessLocks& instance() {
    static ProcessLocks* const locks = make();  // Never destroyed: files may outlive any static object.
    return *locks;
  }

 private:
  static ProcessLocks* make() {
    pthread_atfork(
        [] { std::lock(instance().hdf5, instance().descriptors, instance().spill); },
        [] {
          instance().spill.unlock();
          instance().descriptors.unlock();
          instance().hdf5.unlock();
        },
        [] { std::construct_at(&instance()); });  // The child's thread does not own what its parent's locked.
    return new ProcessLocks;
  }
};

}  // namespace flashkmeans::io
