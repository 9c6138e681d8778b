flashkmeans_part(kernels
  assign/filter_few.cu assign/filter_mma_narrow.cu assign/filter_mma_wide.cu assign/filter_narrow.cu
  assign/filter_plain.cu assign/filter_wide.cu
  assign/measure.cu assign/nearest.cu assign/screen.cu assign/settle.cu assign/skip_plan.cu
  balance/steps.cu
  common/elementwise.cu common/transfer.cu
  direct/inertia.cu direct/label.cu direct/pack.cu direct/slab_scores.cu direct/slab_ties.cu
  minibatch/search.cu minibatch/sort_pairs.cu minibatch/steps.cu
  prepare/centroids.cu prepare/copy_rows.cu prepare/frames.cu prepare/allowances.cu prepare/rows.cu prepare/validity.cu
  prepare/round_rows.cu
  probe/probe.cu
  quantize/beam.cu quantize/greedy_search.cu quantize/matrix_product.cu quantize/product_search.cu quantize/steps.cu
  search/centres.cu search/decide.cu search/pack.cu search/pairs.cu search/project.cu
  search/project_points.cu search/sample.cu search/sweep.cu
  seed/greedy.cu
  sketch/axes.cu sketch/centroids.cu sketch/rows.cu
  tree/build.cu tree/walk.cu
  update/finalize.cu update/sort_changes.cu update/sort_rows.cu update/sums.cu)
target_include_directories(flashkmeans_kernels PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})

# Without contraction float64 gives the CPU's bits. Only float32 square roots, which the bound allows for, are quick.
target_compile_options(flashkmeans_kernels PRIVATE
  --fmad=false --prec-sqrt=false --expt-relaxed-constexpr -Xcompiler=-Wall,-Wextra -Xfatbin=-compress-all)

if(FLASHKMEANS_WERROR)
  target_compile_options(flashkmeans_kernels PRIVATE -Werror=all-warnings -Xptxas=--warn-on-spills)
  set_target_properties(flashkmeans_kernels PROPERTIES
    CUDA_COMPILER_LAUNCHER "${PROJECT_SOURCE_DIR}/cmake/strict-nvcc;${CMAKE_CUDA_COMPILER_LAUNCHER}")
endif()

# Compiled for other cards, Hopper's kernels are empty and leave their constants unused.
set_source_files_properties(assign/filter_narrow.cu assign/filter_wide.cu direct/label.cu direct/pack.cu
  direct/slab_scores.cu direct/slab_ties.cu search/sweep.cu PROPERTIES COMPILE_OPTIONS -diag-suppress=177)
