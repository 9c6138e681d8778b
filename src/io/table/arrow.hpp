// The way into src/tables.
#pragma once

#include <new>

#include "io/file.hpp"
#include "io/text.hpp"
#include "tables/library.hpp"

namespace flashkmeans::io {

/// Refuses the file at `path`, which is of this format, if there is no Arrow.
const tables::Library& arrow_library(const std::string& path, std::string_view format);

/// Names the file in what the module throws while it reads.
template <class Call>
auto through_arrow(const File& file, Call call) {
  try {
    return call();
  } catch (const Error&) {
    throw;
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    file.verify_unchanged();
    refuse(file.path(), "it is damaged or cannot be read: ", printable(error.what(), 400));
  }
}

}  // namespace flashkmeans::io
