#include "io/spilled_ids.hpp"

#include <charconv>

namespace flashkmeans::io {
namespace {

bool is_plain_integer(std::string_view text) {
  int64_t value = 0;
  return std::from_chars(text.data(), text.data() + text.size(), value).ec == std::errc() &&
         std::to_string(value) == text;
}

}  // namespace

SpilledIds::SpilledIds(std::string column_name, const std::string& source, int64_t memory_budget)
    : Ids(std::move(column_name), {IdKind::integer, {}}),
      bytes_(source, memory_budget),
      bounds_(source, memory_budget) {}

void SpilledIds::add(std::string_view id) {
  constexpr size_t kBlockBytes = 1 << 20;
  if (type.kind == IdKind::integer && !id.empty() && !is_plain_integer(id)) type.kind = IdKind::text;
  waiting_bytes_ += id;
  waiting_bounds_.push_back(bytes_.size() + std::ssize(waiting_bytes_));
  if (waiting_bytes_.size() + waiting_bounds_.size() * sizeof(int64_t) >= kBlockBytes) flush();
}

void SpilledIds::flush() {
  bytes_.append(waiting_bytes_);
  bounds_.append_values<int64_t>(waiting_bounds_);
  std::string().swap(waiting_bytes_);
  std::vector<int64_t>().swap(waiting_bounds_);
}

void SpilledIds::read(int64_t first, std::span<std::string> out) const {
  const std::vector<int64_t> bounds = bounds_.values<int64_t>(first, std::ssize(out) + 1);
  const std::vector<char> bytes = bytes_.values<char>(bounds.front(), bounds.back() - bounds.front());
  const auto at = [&](size_t id) { return bytes.begin() + (bounds[id] - bounds.front()); };
  for (size_t id = 0; id < out.size(); ++id) out[id].assign(at(id), at(id + 1));
}

}  // namespace flashkmeans::io
