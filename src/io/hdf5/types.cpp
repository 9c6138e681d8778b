#include "io/hdf5/types.hpp"

#include <algorithm>
#include <array>

#include "io/text.hpp"

namespace flashkmeans::io::hdf5 {
namespace {

CellType unusable(std::string name) { return {std::move(name), std::nullopt, {}, false}; }

CellType number(hid_t type, std::optional<Scalar> standard, Scalar otherwise, const char* kind) {
  const H5T_order_t order = H5Tget_order(type);
  const size_t size = H5Tget_size(type);
  const size_t bits = H5Tget_precision(type);
  if (!standard || bits != 8 * size || (order != H5T_ORDER_LE && order != H5T_ORDER_BE)) {
    if (bits == 0 || bits > 8 * size || size > 16) return unusable("damaged number type");
    return {concat(bits, "-bit ", kind), Element{otherwise, std::endian::native}, {}, true};
  }
  const Element element{*standard, order == H5T_ORDER_BE && size > 1 ? std::endian::big : std::endian::little};
  return {element.name(), element, {}, false};
}

CellType integer(hid_t type) {
  const bool is_signed = H5Tget_sign(type) == H5T_SGN_2;
  const auto standard = parse_scalar(concat(is_signed ? "i" : "u", 8 * H5Tget_size(type)));
  return number(type, standard, is_signed ? Scalar::i64 : Scalar::u64, "integer");
}

CellType floating_point(hid_t type) {
  size_t sign_at = 0;
  size_t exponent_at = 0;
  size_t exponent_bits = 0;
  size_t mantissa_at = 0;
  size_t mantissa_bits = 0;
  H5Tget_fields(type, &sign_at, &exponent_at, &exponent_bits, &mantissa_at, &mantissa_bits);
  const auto is_ieee = [&](size_t exponent, size_t mantissa) {
    return exponent_bits == exponent && mantissa_bits == mantissa && mantissa_at == 0 && exponent_at == mantissa &&
           sign_at == exponent + mantissa && sign_at + 1 == 8 * H5Tget_size(type) &&
           H5Tget_ebias(type) == (size_t{1} << (exponent - 1)) - 1 && H5Tget_norm(type) == H5T_NORM_IMPLIED;
  };
  std::optional<Scalar> standard;
  if (is_ieee(5, 10)) standard = Scalar::f16;
  if (is_ieee(8, 7)) standard = Scalar::bf16;
  if (is_ieee(8, 23)) standard = Scalar::f32;
  if (is_ieee(11, 52)) standard = Scalar::f64;
  return number(type, standard, Scalar::f64, "float");
}

/// h5py stores bool as an enumeration.
CellType enumeration(hid_t type) {
  int8_t false_value = -1;
  const bool is_bool = H5Tget_size(type) == 1 && H5Tget_nmembers(type) == 2 &&
                       H5Tenum_valueof(type, "FALSE", &false_value) >= 0 && false_value == 0;
  return is_bool ? CellType{"bool", Element{Scalar::boolean}, {}, false} : unusable("enumeration");
}

CellType array(hid_t type) {
  CellType cell = describe_type(Handle(H5Tget_super(type)));
  if (!cell.element || cell.converted) return unusable("array of " + cell.name);
  std::array<hsize_t, H5S_MAX_RANK> extents{};
  const int rank = std::max(H5Tget_array_dims2(type, extents.data()), 0);
  cell.shape.insert(cell.shape.begin(), extents.begin(), extents.begin() + rank);
  return cell;
}

/// Numbers of one type, back to back, are the columns of a row.
CellType compound(hid_t type) {
  const int members = H5Tget_nmembers(type);
  if (members <= 0) return unusable("compound");
  const std::string first = lower_case(member_name(type, 0));
  if (members == 2 && (first == "r" || first == "re" || first == "real")) return unusable("complex");
  CellType cell;
  for (int i = 0; i < members; ++i) {
    const CellType member = describe_type(Handle(H5Tget_member_type(type, i)));
    if (i == 0) cell = member;
    const size_t size = member.element ? member.element->size() : 0;
    if (member.element != cell.element || !member.shape.empty() || member.converted ||
        H5Tget_size(type) != members * size || H5Tget_member_offset(type, i) != i * size) {
      return unusable("compound of mixed fields");
    }
  }
  cell.name = concat("compound of ", cell.name);
  cell.shape = {members};
  return cell;
}

}  // namespace

std::string member_name(hid_t type, int index) {
  char* stored = H5Tget_member_name(type, index);
  std::string name = stored != nullptr ? stored : "";
  H5free_memory(stored);
  return name;
}

bool has_fixed_size(hid_t type) {
  switch (H5Tget_class(type)) {
    case H5T_VLEN:
    case H5T_REFERENCE: return false;
    case H5T_STRING: return H5Tis_variable_str(type) == 0;
    case H5T_ARRAY: return has_fixed_size(Handle(H5Tget_super(type)));
    case H5T_COMPOUND:
      for (int i = 0; i < H5Tget_nmembers(type); ++i) {
        if (!has_fixed_size(Handle(H5Tget_member_type(type, i)))) return false;
      }
      return true;
    default: return true;
  }
}

CellType describe_type(hid_t type) {
  switch (H5Tget_class(type)) {
    case H5T_INTEGER: return integer(type);
    case H5T_FLOAT: return floating_point(type);
    case H5T_ENUM: return enumeration(type);
    case H5T_ARRAY: return array(type);
    case H5T_COMPOUND: return compound(type);
    case H5T_STRING: return unusable("string");
    case H5T_VLEN: return unusable("variable-length");
    case H5T_REFERENCE: return unusable("reference");
#if H5_VERSION_GE(2, 0, 0)
    case H5T_COMPLEX: return unusable("complex");
#endif
    default: return unusable("opaque");
  }
}

std::vector<Field> array_fields(hid_t type) {
  std::vector<Field> fields;
  if (H5Tget_class(type) != H5T_COMPOUND || !has_fixed_size(type)) return fields;
  for (int i = 0; i < H5Tget_nmembers(type); ++i) {
    const Handle member(H5Tget_member_type(type, i));
    if (H5Tget_class(member) != H5T_ARRAY) continue;
    const auto offset = static_cast<int64_t>(H5Tget_member_offset(type, i));
    if (CellType cell = array(member); cell.element) fields.push_back({member_name(type, i), offset, std::move(cell)});
  }
  return fields;
}

}  // namespace flashkmeans::io::hdf5
