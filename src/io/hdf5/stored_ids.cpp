#include "io/hdf5/stored_ids.hpp"

#include <algorithm>
#include <cstring>

namespace flashkmeans::io::hdf5 {
namespace {

class StoredIds final : public Ids {
 public:
  StoredIds(std::string title, std::shared_ptr<const Matrix> rows, int64_t offset, IdCell cell)
      : Ids(std::move(title), {cell.kind, {}}), rows_(std::move(rows)), offset_(offset), cell_(cell) {}

  void read(int64_t first, std::span<std::string> out) const override {
    const int64_t pitch = rows_->info.dims;
    const int64_t slab = std::min(cached_rows(rows_->info, pitch), std::ssize(out));
    std::vector<char> bytes(slab * pitch);
    for (int64_t id = 0; id < std::ssize(out); ++id) {
      if (id % slab == 0) rows_->read(first + id, std::min(slab, std::ssize(out) - id), bytes.data());
      out[id] = text_of(&bytes[id % slab * pitch + offset_]);
    }
  }

 private:
  [[nodiscard]] std::string text_of(const char* cell) const {
    if (cell_.kind == IdKind::text) return {cell, strnlen(cell, cell_.bytes)};
    const bool is_negative = cell_.is_signed && (cell[cell_.bytes - 1] & 0x80) != 0;
    uint64_t bits = is_negative ? UINT64_MAX : 0;
    std::memcpy(&bits, cell, cell_.bytes);
    return is_negative ? std::to_string(static_cast<int64_t>(bits)) : std::to_string(bits);
  }

  std::shared_ptr<const Matrix> rows_;
  int64_t offset_;
  IdCell cell_;
};

}  // namespace

IdCell id_cell_of(hid_t type) {
  const auto bytes = static_cast<int64_t>(H5Tget_size(type));
  if (H5Tget_class(type) == H5T_STRING && H5Tis_variable_str(type) == 0) return {IdKind::text, bytes};
  if (H5Tget_class(type) != H5T_INTEGER || H5Tget_order(type) != H5T_ORDER_LE || bytes > 8)
    return {IdKind::other, bytes};
  return {IdKind::integer, bytes, H5Tget_sign(type) == H5T_SGN_2};
}

std::shared_ptr<const Ids> stored_ids(std::string name, std::shared_ptr<const Matrix> rows, int64_t offset,
                                      IdCell cell) {
  return std::make_shared<StoredIds>(std::move(name), std::move(rows), offset, cell);
}

}  // namespace flashkmeans::io::hdf5
