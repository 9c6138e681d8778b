if(NOT FLASHKMEANS_CLI)
  return()
endif()

flashkmeans_test(cli SOURCES units_test.cpp LIBRARIES flashkmeans_cli)

# The rest runs the program from outside. FLASHKMEANS_TEST_DEVICE=cuda runs it on a GPU.
add_library(cli_faults MODULE faults.c)
target_link_libraries(cli_faults PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(cli_faults PROPERTIES C_VISIBILITY_PRESET default LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

if(TARGET flashkmeans_mpi)
  find_package(MPI QUIET COMPONENTS CXX)
  add_executable(mpi_caller mpi_caller.cpp)
  target_link_libraries(mpi_caller PRIVATE flashkmeans_flags flashkmeans_static MPI::MPI_CXX)
  set_target_properties(mpi_caller PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
endif()

find_package(Python REQUIRED COMPONENTS Interpreter)
foreach(topic usage check results replacing budgets columns minibatch nearest quantize report long_runs ranks)
  add_test(NAME cli.${topic}
    COMMAND ${Python_EXECUTABLE} -m pytest -q -rs -p no:cacheprovider ${CMAKE_CURRENT_SOURCE_DIR}/test_${topic}.py)
  set_tests_properties(cli.${topic} PROPERTIES ENVIRONMENT FLASHKMEANS_PROGRAM=${PROJECT_BINARY_DIR}/flashkmeans)
endforeach()
