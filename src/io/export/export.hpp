// Results in the formats that other tools read. The path's extension picks the format.
// Every file is written under a temporary name and renamed, so it is whole or absent.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>

#include "flashkmeans/error.hpp"

namespace flashkmeans::io {

enum class Exported { centroids, labels, distances };

/// Throws unless `path` has an extension that suits `what` and, unless it has a {stem}, can be created. Call it before
/// the work starts. Everything goes to .npy, .csv or .tsv; centroids also to .fvecs or .fbin, rounded to float32.
void check_export_path(Exported what, const std::string& path);

void export_centroids(const std::string& path, std::span<const double> centroids, int64_t dims);

/// Fills `out` with the values of the rows from `first` on. It is called in ascending order, on the calling thread.
template <class T>
using ReadColumn = std::function<void(int64_t first, std::span<T> out)>;

void export_labels(const std::string& path, int64_t rows, const ReadColumn<int32_t>& read);
/// A quantizer's codes, one for each codebook in every row, as uint8, uint16 or int32 by `code_bytes`.
void export_codes(const std::string& path, int64_t rows, int64_t codebooks, int code_bytes,
                  const ReadColumn<int32_t>& read);
/// In the formats of centroids.
void export_rows(const std::string& path, int64_t rows, int64_t dims, const ReadColumn<float>& read);
void export_distances(const std::string& path, int64_t rows, const ReadColumn<double>& read);

/// `count` values in every row.
void export_nearest(const std::string& path, int64_t rows, int64_t count, const ReadColumn<int32_t>& read);
void export_nearest_distances(const std::string& path, int64_t rows, int64_t count, const ReadColumn<double>& read);

}  // namespace flashkmeans::io
