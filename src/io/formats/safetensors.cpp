// safetensors: the length of a JSON header, the header, then the tensors back to back.
#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <utility>

#include "io/formats/formats.hpp"
#include "io/text.hpp"

namespace flashkmeans::io {
namespace {

using Json = nlohmann::json;

constexpr int64_t kLengthBytes = 8;
constexpr int64_t kLongestJson = 100'000'000;  // The format's own limit.

std::optional<Scalar> scalar_for(std::string_view name) {
  // The format's names are ours in capitals: F32, BF16, U8, BOOL.
  return parse_scalar(lower_case(name));
}

struct Tensors {
  int64_t data_offset = 0;
  std::vector<ArrayInfo> arrays;
  std::vector<std::vector<int64_t>> ranges;
};

/// The sizes under `key`, or nothing if they are anything else.
std::optional<std::vector<int64_t>> sizes_at(const Json& entry, const char* key) {
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array()) return std::nullopt;
  std::vector<int64_t> sizes;
  for (const Json& size : *list) {
    if (!size.is_number_unsigned() || size.get<uint64_t>() > INT64_MAX / 2) return std::nullopt;
    sizes.push_back(size.get<int64_t>());
  }
  return sizes;
}

/// The parser keeps tens of bytes for each bracket and value, so they are counted first.
void require_modest(std::string_view json, const std::string& path) {
  constexpr int64_t kDeepest = 32;
  constexpr int64_t kMostValues = int64_t{1} << 21;
  int64_t depth = 0;
  int64_t values = 0;
  bool in_string = false;
  for (size_t at = 0; at < json.size(); ++at) {
    const char c = json[at];
    if (c == '"') in_string = !in_string;
    if (in_string) {
      if (c == '\\') ++at;
    } else if (c == ']' || c == '}') {
      --depth;
    } else if ((c == '[' || c == '{') && ++depth > kDeepest) {
      refuse(path, "its safetensors header is damaged: its JSON is nested beyond the limit of ", kDeepest, " levels");
    } else if ((c == '[' || c == '{' || c == ',') && ++values > kMostValues) {
      refuse(path, "its safetensors header has more than the limit of ", kMostValues, " values");
    }
  }
}

Tensors read_header(const Probe& probe) {
  const File& file = *probe.file;
  file.require(0, kLengthBytes);
  const auto length = integer_at<uint64_t>(probe.head, 0);
  if (length > kLongestJson) {
    refuse(file.path(), "is no safetensors file, or is damaged: its header claims a size of ", length, " bytes");
  }
  file.require(kLengthBytes, static_cast<int64_t>(length));
  const std::string json = file.read_some(kLengthBytes, static_cast<int64_t>(length));
  require_modest(json, file.path());
  const Json header = Json::parse(json, nullptr, false);
  if (!header.is_object()) refuse(file.path(), "its safetensors header is damaged: it is not a JSON object");

  Tensors tensors;
  tensors.data_offset = kLengthBytes + static_cast<int64_t>(length);
  for (const auto& [name, entry] : header.get_ref<const Json::object_t&>()) {
    if (name == "__metadata__") continue;
    const auto type = entry.find("dtype");
    auto shape = sizes_at(entry, "shape");
    auto range = sizes_at(entry, "data_offsets");
    if (type == entry.end() || !type->is_string() || !shape || !range || range->size() != 2) {
      refuse(file.path(), "its safetensors header is damaged: \"", excerpt(name),
             "\" lacks a valid dtype, shape or data_offsets");
    }
    const auto& type_name = type->get_ref<const std::string&>();
    const std::optional<Scalar> scalar = scalar_for(type_name);
    tensors.arrays.push_back({name, std::move(*shape), scalar ? Element{*scalar}.name() : excerpt(type_name),
                              "contiguous", scalar.has_value()});
    tensors.ranges.push_back(std::move(*range));
  }
  return tensors;
}

Match recognise_safetensors(const Probe& probe, const InputOptions& /*options*/) {
  const std::string_view head = probe.head;
  const bool framed =
      head.size() > kLengthBytes && head[kLengthBytes] == '{' && integer_at<uint64_t>(head, 0) <= kLongestJson;
  const auto mentions = [&](std::string_view key) { return head.find(key) != std::string_view::npos; };
  if (framed && (mentions("\"data_offsets\"") || mentions("\"__metadata__\""))) return Match::content;
  return probe.name.ends_with(".safetensors") ? Match::name : Match::none;
}

std::vector<ArrayInfo> list_safetensors(const Probe& probe, const InputOptions& /*options*/) {
  return read_header(probe).arrays;
}

std::unique_ptr<Matrix> open_safetensors(const Probe& probe, const InputOptions& options) {
  MatrixInfo info = describe(probe, "safetensors");
  const Tensors tensors = read_header(probe);
  const size_t chosen = choose_array(tensors.arrays, options, info);
  const ArrayInfo& array = tensors.arrays[chosen];
  const std::optional<Scalar> scalar = parse_scalar(array.type);
  if (!scalar) refuse(info.path, "\"", excerpt(array.name), "\" has the type ", array.type, ", which cannot be read");
  info.element = {*scalar};
  info.layout = array.layout;
  set_shape(info, array.shape, options.role);

  const std::vector<int64_t>& range = tensors.ranges[chosen];
  if (range[1] - range[0] != stored_bytes(info)) {
    refuse(info.path, "its safetensors header is damaged: ", shape_text(array.shape), " ", array.type, " takes ",
           stored_bytes(info), " bytes, but its data_offsets span ", range[1] - range[0]);
  }
  return dense_matrix(std::move(info), probe.file, tensors.data_offset + range[0]);
}

}  // namespace

Format safetensors_format() { return {"safetensors", recognise_safetensors, open_safetensors, list_safetensors}; }

}  // namespace flashkmeans::io
