#pragma once

#include "base/portable.hpp"
#include "flashkmeans/kmeans.hpp"

namespace flashkmeans::engine {

/// A limit in rows.
inline int64_t most_rows(const SizeLimit& limit, int64_t rows, int64_t clusters) {
  if (limit.max_size > 0) return lesser(limit.max_size, rows);
  // 1.1 is stored as a little more, which must not make 111 of 1.1 times 100.
  const double share = lesser(limit.balance / static_cast<double>(clusters), 1.0) * (1 - 0x1p-50);
  return greater(static_cast<int64_t>(std::ceil(share * static_cast<double>(rows))), ceil_div(rows, clusters));
}

}  // namespace flashkmeans::engine
