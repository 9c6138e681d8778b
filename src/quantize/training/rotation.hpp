// Optimized product quantization (Ge, He, Ke and Sun): rounds that turn the rows towards their codewords.
#pragma once

#include "quantize/training/codebook_fits.hpp"

namespace flashkmeans::quantize {

/// The seeded sample that the rotation is learned on has at most this many rows.
int64_t rotation_rows(const Model& model);

/// Leaves the model with a rotation, and with codebooks that suit it. Of `fits`, only the seed, the progress callback
/// and the reserve apply.
void learn_rotation(Call& call, Model& model, const Sample& rows, const RowSurvey& survey, const CodebookFits& fits,
                    const std::function<void(int round, int rounds)>& on_round);

std::vector<double> identity_matrix(int64_t side);

}  // namespace flashkmeans::quantize
