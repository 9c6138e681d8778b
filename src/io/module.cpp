#include "io/module.hpp"

#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include <cstdlib>
#include <memory>

#include "io/text.hpp"

namespace flashkmeans::io {
namespace {

std::string own_folder() {
  Dl_info symbol{};
  link_map* binary = nullptr;
  dladdr1(reinterpret_cast<void*>(&own_folder), &symbol, reinterpret_cast<void**>(&binary), RTLD_DL_LINKMAP);
  const bool is_program = binary == nullptr || *binary->l_name == '\0';
  const std::unique_ptr<char, void (*)(void*)> path(realpath(is_program ? "/proc/self/exe" : binary->l_name, nullptr),
                                                    std::free);
  return path ? std::string(folder_of(path.get())) : "";
}

}  // namespace

ModuleEntry load_module(const char* file_name, const char* function_name, int mode) {
  const std::string folder = own_folder();
  ModuleEntry entry;
  for (const std::string& path :
       {folder + file_name, concat(folder, FLASHKMEANS_LIBRARY_FOLDER "/flashkmeans/", file_name)}) {
    if (folder.empty() || access(path.c_str(), F_OK) != 0) continue;
    void* module = dlopen(path.c_str(), mode);
    if (void* function = module != nullptr ? dlsym(module, function_name) : nullptr) return {function, {}};
    entry.failure = dlerror();  // NOLINT(concurrency-mt-unsafe): glibc keeps it for each thread.
  }
  return entry;
}

}  // namespace flashkmeans::io
