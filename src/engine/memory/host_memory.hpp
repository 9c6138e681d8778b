#pragma once

#include <cstdint>
#include <string>

namespace flashkmeans::engine {

/// Memory that the processes of this machine can still take, by /proc/meminfo and our cgroups. `root` is for tests.
int64_t available_host_memory(const std::string& root = "");
/// What `ulimit -v` and `ulimit -d` leave to this process.
int64_t available_address_space();

}  // namespace flashkmeans::engine
