if(FLASHKMEANS_WITH_CUDA)
  flashkmeans_test(cuda SOURCES context_test.cpp direct_test.cpp large_test.cpp minibatch_test.cpp quantizers_test.cpp row_state_test.cpp
    probe_test.cpp queue_test.cpp search_test.cpp size_limits_test.cpp tiling_test.cpp LIBRARIES flashkmeans_static test_support)
  target_sources(cuda_test PRIVATE assign_test.cpp tree_test.cpp)
  target_include_directories(cuda_test PRIVATE ${PROJECT_SOURCE_DIR}/kernels)
  target_compile_options(cuda_test PRIVATE -O1)
endif()
