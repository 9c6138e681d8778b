if(FLASHKMEANS_WITH_CUDA)
  flashkmeans_part(cuda backend.cpp current_gpu.cpp device.cpp direct_ops.cpp ops.cpp probe.cpp quantizer_ops.cpp
    tiling.cpp tree.cpp validity_ops.cpp workspace.cpp
    search/arrays.cpp search/grouping.cpp search/outlook.cpp search/planner.cpp search/sketches.cpp search/steps.cpp)
  target_include_directories(flashkmeans_cuda PRIVATE ${PROJECT_SOURCE_DIR}/kernels)
  add_subdirectory(${PROJECT_SOURCE_DIR}/kernels ${PROJECT_BINARY_DIR}/kernels)
else()
  flashkmeans_part(cuda no_cuda.cpp)
endif()
