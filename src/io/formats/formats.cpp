#include "io/formats/formats.hpp"

#include <array>

namespace flashkmeans::io {

std::span<const Format> other_formats() {
  static const std::array formats = {npy_format(),  npz_format(),      safetensors_format(), vecs_format(),
                                     bin_format(),  word2vec_format(), parquet_format(),     arrow_format(),
                                     text_format(), raw_format()};
  return formats;
}

}  // namespace flashkmeans::io
