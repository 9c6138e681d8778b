#include "io/table/arrow.hpp"

#include <dlfcn.h>

#include "io/module.hpp"

namespace flashkmeans::io {

const tables::Library& arrow_library(const std::string& path, std::string_view format) {
  static const ModuleEntry entry = load_module("libflashkmeans_arrow.so", "flashkmeans_arrow_library_2", RTLD_NOW);
  if (entry.function != nullptr) return *reinterpret_cast<decltype(&flashkmeans_arrow_library_2)>(entry.function)();
  refuse(path, format, " files need Apache Arrow, ",
         entry.failure.empty() ? "and this flashkmeans was built without it"
                               : concat("which cannot be loaded (", entry.failure, ")"),
         "; install pyarrow and build again");
}

}  // namespace flashkmeans::io
