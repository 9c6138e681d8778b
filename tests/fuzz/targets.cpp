// libFuzzer targets for every parser and decoder of the project. FUZZ_TARGET names the one to run.
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "io/formats/formats.hpp"
#include "io/hdf5/codecs.hpp"
#include "io/hdf5/pickle.hpp"
#include "io/text.hpp"

namespace flashkmeans::io {
namespace {

void require(bool holds, const char* promise) {
  if (holds) return;
  std::fprintf(stderr, "broken promise: %s\n", promise);
  std::abort();
}

std::string_view environment(const char* name) {
  const char* value = std::getenv(name);
  require(value != nullptr, "FUZZ_TARGET and FUZZ_FILE are set");
  return value;
}

FilePtr file_with(std::string_view content) {
  static const std::string path = concat(environment("FUZZ_FILE"), ".", getpid());
  static FILE* const file = std::fopen(path.c_str(), "wb");
  const auto size = std::ssize(content);
  require(file != nullptr && pwrite(fileno(file), content.data(), content.size(), 0) == size &&
              ftruncate(fileno(file), size) == 0,
          "the scratch file can be written");
  return std::make_shared<const File>(path);
}

/// Each field of the options comes from one of the input's first bytes, and zeros give the defaults.
constexpr size_t kOptionBytes = 8;

InputOptions options_from(std::string_view bytes) {
  constexpr std::array kColumnLists = {"", "1", "2-", "a,c", "3,1-2", "\"b\",0-"};
  const auto pick = [&](size_t at, size_t choices) { return static_cast<uint8_t>(bytes[at]) % choices; };
  InputOptions options;
  options.role = static_cast<Role>(pick(1, 3));
  options.dataset = pick(1, 4) == 3 ? "x" : "";
  if (pick(2, 14) != 0) options.raw_type = static_cast<Scalar>(pick(2, 14) - 1);
  options.raw_dims = static_cast<int64_t>(pick(3, 8));
  options.memory_budget = static_cast<int64_t>(pick(3, 2));
  options.columns.keep = kColumnLists[pick(4, kColumnLists.size())];
  options.columns.drop = kColumnLists[pick(5, kColumnLists.size())];
  if (bytes[6] != 0) options.text.separator = bytes[6];
  if (pick(7, 3) != 0) options.text.header = pick(7, 3) == 1;
  if (pick(7, 5) > 2) options.text.decimal_comma = pick(7, 5) == 3;
  return options;
}

void read_all(const Matrix& matrix) {
  const MatrixInfo& info = matrix.info;
  if (info.rows == 0) return;
  require(info.rows >= 1 && info.dims >= 1 && info.dims <= kMaxDims, "an opened matrix has a legal shape");
  const int64_t row_bytes = info.dims * info.element.size();
  std::vector<char> whole(static_cast<size_t>(info.rows * row_bytes));
  matrix.read(0, info.rows, whole.data());
  const int64_t first = info.rows / 2;
  std::vector<char> tail(static_cast<size_t>((info.rows - first) * row_bytes));
  matrix.read(first, info.rows - first, tail.data());
  require(std::equal(tail.begin(), tail.end(), whole.begin() + first * row_bytes), "rows do not depend on the range");
  std::ignore = matrix.locate_row(first);
}

void fuzz_format(const Format& format, std::string_view input) {
  constexpr std::array kNames = {"a", "a.fvecs", "a.bvecs", "a.ivecs", "a.fbin", "a.u8bin", "a.f16bin", "a.bin"};
  if (input.size() <= kOptionBytes) return;
  const InputOptions options = options_from(input);
  Probe probe(file_with(input.substr(kOptionBytes)));
  probe.name = kNames[static_cast<uint8_t>(input[0]) % kNames.size()];
  try {
    format.recognise(probe, options);
    if (format.list != nullptr) format.list(probe, options);
    read_all(*format.open(probe, options));
  } catch (const Error& error) {
    require(std::string_view(error.what()).starts_with(probe.file->path()), "a refusal names the file");
  }
}

/// The first byte picks the decoder, and the next two the room for its output.
void fuzz_codecs(std::string_view input) {
  if (input.size() < 3) return;
  static hdf5::Decoders decoders;
  const hdf5::Bytes in = std::as_bytes(std::span(input.substr(3)));
  std::vector<std::byte> out(integer_at<uint16_t>(input, 1) + 1U);
  std::optional<size_t> written;
  switch (static_cast<uint8_t>(input[0]) % 7) {
    case 0: written = hdf5::decode_lzf(in, out); break;
    case 1: written = hdf5::decode_lz4(in, out); break;
    case 2: written = decoders.zlib(in, out); break;
    case 3: written = decoders.zstd(in, out); break;
    case 4: hdf5::fletcher32_matches(in); break;
    case 6: hdf5::pickled_scalars(input.substr(3)); break;
    default: {
      const size_t size = out.size();
      const size_t count = in.size() / size;
      std::vector<std::byte> plain(in.size());
      hdf5::unshuffle(in, size, plain.data());
      for (size_t i = 0; i < in.size(); ++i) {
        require(plain[i] == in[i < count * size ? i % size * count + i / size : i], "unshuffling transposes");
      }
    }
  }
  require(written.value_or(0) <= out.size(), "a decoder stays within its room");
}

}  // namespace
}  // namespace flashkmeans::io

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace flashkmeans::io;
  static const std::string_view target = environment("FUZZ_TARGET");
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  if (target == "codecs") {
    fuzz_codecs(input);
    return 0;
  }
  const auto format = std::ranges::find(other_formats(), target, &Format::name);
  require(format != other_formats().end(), "FUZZ_TARGET is codecs or the name of a format");
  fuzz_format(*format, input);
  return 0;
}
