#include "cli/quantize/design.hpp"

#include "cli/values.hpp"

namespace flashkmeans::cli {

void check_quantizer_flags(const Arguments& arguments) {
  const QuantizerFlags& flags = arguments.quantizer;
  const bool has_shape = flags.codebooks > 0 || flags.sizes.size() > 1;
  if (flags.trained.empty() != has_shape) misuse("quantize needs either -m N, to train, or --quantizer FILE");
  if (!has_shape) {
    if (flags.rotate || flags.refine > 0 || !arguments.start.path.empty())
      misuse("--rotate, --refine and --coarse are for training; the file of --quantizer holds what they made");
    return;
  }
  if (flags.sizes.size() > 1 && flags.codebooks > 0 && flags.codebooks != std::ssize(flags.sizes))
    misuse("-m is ", flags.codebooks, ", but -k lists ", flags.sizes.size(), " sizes");
  const bool is_residual = flags.kind == QuantizerKind::residual;
  if (!is_residual && flags.beam > 1) misuse("--beam needs --kind residual");
  if (!is_residual && std::ranges::min(flags.sizes) != std::ranges::max(flags.sizes))
    misuse("codebooks of different sizes need --kind residual");
  if (arguments.limit.balance > 0 && (flags.beam > 1 || flags.refine > 0))
    misuse("--balance chooses codes level by level, so it takes no --beam or --refine");
  if (is_residual && flags.rotate) misuse("--rotate is for --kind product; residual codes gain nothing from it");
}

io::QuantizerDesign design_for(const Arguments& arguments, const io::QuantizerReader* trained, int64_t dims,
                               int64_t coarse_clusters) {
  const QuantizerFlags& flags = arguments.quantizer;
  io::QuantizerDesign design;
  if (trained != nullptr) {
    design = trained->record().design;
    if (design.shape.dims != dims) {
      io::refuse(trained->path(), "it encodes ", count_text(design.shape.dims, "dimension"), ", but the rows have ",
                 count_text(dims));
    }
  } else {
    design.sizes = flags.sizes;
    design.sizes.resize(std::max(flags.codebooks, std::ssize(flags.sizes)), flags.sizes[0]);
    design.shape = {flags.kind, dims, std::ssize(design.sizes), std::ranges::max(design.sizes)};
    design.rotated = flags.rotate;
    design.coarse_clusters = coarse_clusters;
  }
  if (flags.beam > 0) design.beam = flags.beam;
  if (arguments.limit.balance > 0) design.balance = {arguments.limit.balance};
  std::ignore = design.make({});  // The library refuses the rest.
  return design;
}

}  // namespace flashkmeans::cli
