#include "cli/quantize/summary.hpp"

#include <cmath>
#include <numeric>

#include "cli/values.hpp"

namespace flashkmeans::cli {

std::vector<CodeUsage> code_usage(const io::QuantizerRecord& record) {
  const QuantizerShape& shape = record.design.shape;
  std::vector<CodeUsage> all;
  for (int64_t book = 0; record.stats && book < shape.codebooks; ++book) {
    const auto counts = std::span(record.stats->counts).subspan(book * shape.clusters, shape.clusters);
    const double rows = std::accumulate(counts.begin(), counts.end(), 0.0);
    CodeUsage usage;
    double entropy = 0;
    for (const int64_t count : counts) {
      if (count <= 0) continue;
      ++usage.used;
      entropy -= count / rows * std::log(count / rows);
    }
    usage.perplexity = std::exp(entropy);
    all.push_back(usage);
  }
  return all;
}

std::string headline(const io::QuantizerRecord& record) {
  const io::QuantizerDesign& design = record.design;
  return concat("Encoded ", shape_text(record.rows, design.shape.dims), " in ",
                count_text(design.code_row_bytes(), "byte"), design.coarse_clusters > 0 ? " and a label" : "", " each");
}

std::string design_text(const io::QuantizerDesign& design) {
  std::string sizes;
  for (const int64_t size : design.sizes) sizes += concat(sizes.empty() ? "" : "/", size);
  return concat(name_in(kQuantizerKinds, design.shape.kind), ", ", count_text(design.shape.codebooks, "codebook"),
                " of ", design.sizes_differ() ? sizes + " centroids" : count_text(design.shape.clusters, "centroid"),
                design.beam > 1 ? concat(", beam ", design.beam) : "", design.rotated ? ", rotated" : "",
                design.balance.ratio > 0 ? concat(", balance ", design.balance.ratio) : "",
                design.coarse_clusters > 0 ? ", after " + count_text(design.coarse_clusters, "coarse centroid") : "");
}

Facts quantizer_facts(const io::QuantizerRecord& record) {
  Facts facts = {{"quantizer", design_text(record.design)}};
  if (!record.stats) return facts;
  const std::vector<CodeUsage> usage = code_usage(record);
  int64_t used = 0;
  for (const CodeUsage& own : usage) used += own.used;
  const auto [least, most] = std::ranges::minmax(usage, {}, &CodeUsage::perplexity);
  const std::vector<int64_t>& sizes = record.design.sizes;
  facts.push_back({"error", number_text(record.stats->error, 6) + " (mean squared distance)"});
  facts.push_back({"codes", concat(count_text(used), " of ", count_text(std::reduce(sizes.begin(), sizes.end())),
                                   " in use; a codebook's perplexity is ", fixed_text(least.perplexity, 1), " to ",
                                   fixed_text(most.perplexity, 1))});
  return facts;
}

}  // namespace flashkmeans::cli
