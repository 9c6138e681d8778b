// The kernels of the quantizers, as base/quantize defines them.
#pragma once

#include "base/quantize/matrix_product.hpp"
#include "base/quantize/searches.hpp"
#include "base/quantize/steps.hpp"
#include "common/launch.hpp"

namespace flashkmeans::kernels {

void run_quantizer_step(const Launch& launch, int64_t rows, int32_t parts, const quantize::Step& step);

void multiply(const Launch& launch, const quantize::MatrixProduct<float>& product);
void multiply(const Launch& launch, const quantize::MatrixProduct<double>& product);

void extend_beams(const Launch& launch, const quantize::BeamLevel& level);

/// 0 if the codebooks are too wide or too large for `search_greedily`.
size_t greedy_search_scratch(const quantize::Codebooks& books);
void prepare_greedy_search(const Launch& launch, const quantize::GreedySearch& search);
void search_greedily(const Launch& launch, const quantize::GreedySearch& search, const RowBlock& rows,
                     const quantize::Labels& labels);

/// 0 if the codebooks are too wide or too large for `search_slices`.
size_t product_search_scratch(const quantize::Codebooks& books);
void prepare_product_search(const Launch& launch, const quantize::ProductSearch& search);
void search_slices(const Launch& launch, const quantize::ProductSearch& search, const RowBlock& rows,
                   const quantize::ProductOutputs& outputs);

}  // namespace flashkmeans::kernels
