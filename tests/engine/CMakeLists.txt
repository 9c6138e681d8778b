flashkmeans_test(engine
  SOURCES faults_test.cpp features_test.cpp harness.cpp limits_test.cpp minibatch_test.cpp nearest_test.cpp
    quantizer_placement_test.cpp queued_test.cpp scheduler_test.cpp seeding_test.cpp self_check_test.cpp
    simulated_gpu.cpp size_limits_test.cpp
  LIBRARIES flashkmeans_static test_support)
flashkmeans_unity(engine_test)
set_source_files_properties(simulated_gpu.cpp PROPERTIES COMPILE_OPTIONS -O1)
