// Parts of the program that are loaded on demand, since they link large libraries that may be absent.
#pragma once

#include <string>

namespace flashkmeans::io {

struct ModuleEntry {
  void* function = nullptr;
  std::string failure;  ///< Why a module that is there cannot be loaded.
};

/// Looks beside the program or Python extension that holds this code, then in flashkmeans/ under the library folder.
/// `mode` is that of `dlopen`.
ModuleEntry load_module(const char* file_name, const char* function_name, int mode);

}  // namespace flashkmeans::io
