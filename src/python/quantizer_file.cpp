// `load` of the quantizer classes.
#include "io/result/quantizer_file.hpp"

#include <nanobind/stl/vector.h>

#include "io/result/model_columns.hpp"
#include "python/files.hpp"
#include "python/report.hpp"

namespace flashkmeans::python {

void bind_quantizer_files(nb::module_& module) {
  module.def("read_quantizer", [](nb::handle path) {
    const io::QuantizerReader reader(encoded(path));
    const io::QuantizerDesign& design = reader.record().design;
    nb::dict stored;
    stored["kind"] = design.shape.kind == QuantizerKind::product ? "product" : "residual";
    stored["shape"] = nb::make_tuple(design.shape.codebooks, design.shape.clusters, design.shape.codebook_dims());
    stored["dims"] = design.shape.dims;
    stored["sizes"] = design.sizes;
    stored["beam"] = design.beam;
    stored["balance"] = design.balance.ratio;
    stored["balanced_rows"] = design.balance.rows;
    stored["centroids"] = bytes_of<double>(reader.centroids());
    stored["rotation"] = bytes_of<double>(reader.rotation());
    stored["coarse"] = bytes_of<double>(reader.coarse_centroids());
    stored["columns"] = decoded(io::stored_columns(reader.path()));
    return stored;
  });
}

}  // namespace flashkmeans::python
