// The formats other than HDF5.
#pragma once

#include <cstring>
#include <string_view>

#include "io/format.hpp"
#include "io/text.hpp"

namespace flashkmeans::io {

Format npy_format();
Format npz_format();
Format safetensors_format();
Format vecs_format();
Format bin_format();
Format word2vec_format();
Format raw_format();
Format text_format();
Format parquet_format();
Format arrow_format();

/// The little-endian integer at `offset`, or 0 if `bytes` end before it does.
template <class T>
T integer_at(std::string_view bytes, size_t offset) {
  static_assert(std::endian::native == std::endian::little);
  T value = 0;
  if (offset <= bytes.size() && sizeof(T) <= bytes.size() - offset) std::memcpy(&value, &bytes[offset], sizeof(T));
  return value;
}

inline MatrixInfo describe(const Probe& probe, std::string_view format) {
  MatrixInfo info;
  info.path = probe.file->path();
  info.format = format;
  return info;
}

/// Cannot overflow once `set_shape` has accepted the shape.
inline int64_t stored_bytes(const MatrixInfo& info) { return info.rows * info.dims * info.element.size(); }

}  // namespace flashkmeans::io
