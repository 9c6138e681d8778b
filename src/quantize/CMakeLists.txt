flashkmeans_part(quantize
  call.cpp model.cpp row_passes.cpp
  encoding/beam_search.cpp encoding/decode.cpp encoding/device_codebooks.cpp encoding/encode.cpp encoding/encoder.cpp
  encoding/labeller.cpp encoding/tally.cpp
  training/codebook_fits.cpp training/codebook_rows.cpp training/joint_refit.cpp training/polar_factor.cpp
  training/product_refit.cpp training/revival.cpp training/rotation.cpp training/rounds.cpp training/train.cpp training/training_rows.cpp)
flashkmeans_unity(flashkmeans_quantize)
