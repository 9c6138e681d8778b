# Tests are named Conformance.TEST/BACKEND. Set FLASHKMEANS_REQUIRE_GPU to fail, not skip, without a GPU.
# Run the program itself on a GPU: in one process, all back ends share each answer of the oracle.
flashkmeans_test(conformance SOURCES fixture.cpp input.cpp bound_attack_test.cpp hard_data_test.cpp rules_test.cpp
  search_attack_test.cpp sketch_attack_test.cpp tree_attack_test.cpp
  LIBRARIES flashkmeans_static test_support $<$<BOOL:${FLASHKMEANS_WITH_CUDA}>:CUDA::cudart_static>)
flashkmeans_unity(conformance_test)
