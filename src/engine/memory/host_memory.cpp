#include "engine/memory/host_memory.hpp"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <optional>
#include <sstream>

#include "engine/memory/pool.hpp"

namespace flashkmeans::engine {
namespace {

/// The number after `key` at the start of a line; with no key, the file's first number.
std::optional<int64_t> read_number(const std::string& path, const std::string& key = "") {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    int64_t value = 0;
    if (line.starts_with(key) && std::istringstream(line.substr(key.size())) >> value) return value;
  }
  return std::nullopt;
}

struct CgroupFiles {
  const char* mount;
  const char* limits[2];  ///< Past the second, the kernel throttles the group.
  const char* usage;
  const char* stat_prefix;
};

constexpr CgroupFiles kVersion1{
    "/sys/fs/cgroup/memory", {"/memory.limit_in_bytes", nullptr}, "/memory.usage_in_bytes", "total_"};
constexpr CgroupFiles kVersion2{"/sys/fs/cgroup", {"/memory.max", "/memory.high"}, "/memory.current", ""};

/// The least room in a group and those above it. Cached file pages count as free, since the kernel gives them up.
int64_t room_in_cgroup(const std::string& root, const CgroupFiles& files, std::string group) {
  int64_t room = kUnlimited;
  while (true) {
    std::string folder = root;
    folder.append(files.mount).append(group);
    for (const char* name : files.limits) {
      const auto limit = name != nullptr ? read_number(folder + name) : std::nullopt;
      if (!limit) continue;
      int64_t used = read_number(folder + files.usage).value_or(0);
      for (const char* cache : {"inactive_file ", "active_file "})
        used -= read_number(folder + "/memory.stat", std::string(files.stat_prefix) + cache).value_or(0);
      room = std::min(room, *limit - std::clamp<int64_t>(used, 0, std::max<int64_t>(*limit, 0)));
    }
    const size_t slash = group.rfind('/');
    if (slash == std::string::npos) return room;
    group.erase(slash);
  }
}

}  // namespace

int64_t available_host_memory(const std::string& root) {
  const auto kibibytes = read_number(root + "/proc/meminfo", "MemAvailable:");
  int64_t room = kibibytes ? *kibibytes * 1024 : int64_t{sysconf(_SC_AVPHYS_PAGES)} * sysconf(_SC_PAGESIZE);
  std::ifstream groups(root + "/proc/self/cgroup");
  for (std::string id, controllers, group;
       std::getline(groups, id, ':') && std::getline(groups, controllers, ':') && std::getline(groups, group);) {
    if (controllers.empty()) room = std::min(room, room_in_cgroup(root, kVersion2, group));
    if (controllers.find("memory") != std::string::npos) room = std::min(room, room_in_cgroup(root, kVersion1, group));
  }
  return room;
}

int64_t available_address_space() {
  int64_t room = kUnlimited;
  for (const auto& [resource, usage] : {std::pair(RLIMIT_AS, "VmSize:"), std::pair(RLIMIT_DATA, "VmData:")}) {
    rlimit limit = {};
    if (getrlimit(resource, &limit) != 0 || limit.rlim_cur >= rlim_t{kUnlimited}) continue;
    const int64_t used = read_number("/proc/self/status", usage).value_or(0) * 1024;
    room = std::clamp<int64_t>(static_cast<int64_t>(limit.rlim_cur) - used, 0, room);
  }
  return room;
}

}  // namespace flashkmeans::engine
