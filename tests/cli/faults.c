// Preloaded into the program, it makes reads and writes slow or failing.
//
//   SLOW_FILE, SLOW_MS   each read of a file whose path ends so takes this much longer
//   FAULT_FILE           reads and writes of a file whose path ends so meet the fault...
//   FAULT_TRIGGER        ...once this file exists...
//   FAULT_RANK           ...on this Open MPI rank, if it is set
//   FAULT_CALL           pread or pwrite
//   FAULT_ERRNO          the error; without one the call creates the file "stalled" and never returns
//   WRITE_LOG            each write to FAULT_FILE adds its rank, offset and size to this file
//   MANDATORY_LOCKS      if set, a write to a range that another descriptor has locked fails, as on SMB
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char* setting(const char* name) {
  const char* value = getenv(name);
  return value != NULL ? value : "";
}

static int number(const char* name) { return (int)strtol(setting(name), NULL, 10); }

static bool path_ends_with(int descriptor, const char* ending) {
  char link[64];
  char path[PATH_MAX];
  snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
  const ssize_t length = readlink(link, path, sizeof path);
  const ssize_t wanted = (ssize_t)strlen(ending);
  return wanted > 0 && length >= wanted && memcmp(path + length - wanted, ending, wanted) == 0;
}

static bool fails(const char* call, int descriptor) {
  if (strcmp(call, setting("FAULT_CALL")) != 0 || !path_ends_with(descriptor, setting("FAULT_FILE"))) return false;
  if (*setting("FAULT_RANK") != 0 && number("FAULT_RANK") != number("OMPI_COMM_WORLD_RANK")) return false;
  if (access(setting("FAULT_TRIGGER"), F_OK) != 0) return false;
  if (number("FAULT_ERRNO") == 0) {
    close(creat("stalled", 0600));
    for (;;) pause();
  }
  errno = number("FAULT_ERRNO");
  return true;
}

static void log_write(int descriptor, off_t offset, size_t bytes) {
  if (*setting("WRITE_LOG") == 0 || !path_ends_with(descriptor, setting("FAULT_FILE"))) return;
  const int log = open(setting("WRITE_LOG"), O_WRONLY | O_CREAT | O_APPEND, 0600);
  dprintf(log, "%d %ld %zu\n", number("OMPI_COMM_WORLD_RANK"), offset, bytes);
  close(log);
}

static bool is_locked(int descriptor, off_t offset, size_t bytes) {
  struct flock range = {.l_type = F_WRLCK, .l_start = offset, .l_len = (off_t)bytes};
  if (*setting("MANDATORY_LOCKS") == 0 || bytes == 0 || fcntl(descriptor, F_OFD_GETLK, &range) != 0) return false;
  errno = EACCES;
  return range.l_type != F_UNLCK;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the C library's names are reserved.
ssize_t pread(int descriptor, void* out, size_t bytes, off_t offset) {
  ssize_t (*real)(int, void*, size_t, off_t) = dlsym(RTLD_NEXT, "pread");
  if (path_ends_with(descriptor, setting("SLOW_FILE"))) usleep(1000 * number("SLOW_MS"));
  return fails("pread", descriptor) ? -1 : real(descriptor, out, bytes, offset);
}

ssize_t pwrite(int descriptor, const void* data, size_t bytes, off_t offset) {
  ssize_t (*real)(int, const void*, size_t, off_t) = dlsym(RTLD_NEXT, "pwrite");
  log_write(descriptor, offset, bytes);
  return fails("pwrite", descriptor) || is_locked(descriptor, offset, bytes) ? -1
                                                                             : real(descriptor, data, bytes, offset);
}

ssize_t pread64(int descriptor, void* out, size_t bytes, off_t offset) __attribute__((alias("pread")));
ssize_t pwrite64(int descriptor, const void* data, size_t bytes, off_t offset) __attribute__((alias("pwrite")));
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
