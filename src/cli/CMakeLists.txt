# The program. All of it but main() is a library, so that tests and the Python package can link it.
find_package(CLI11 2.1 REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)

add_subdirectory(../mpi ${PROJECT_BINARY_DIR}/src/mpi)

add_library(flashkmeans_cli STATIC
  check_text.cpp checkpoints.cpp cluster.cpp completion.cpp console.cpp destinations.cpp exports.cpp flags.cpp generate.cpp
  host_budget.cpp info.cpp interrupts.cpp json.cpp parser.cpp placement.cpp problem.cpp program.cpp progress.cpp
  quantize/checkpoints.cpp quantize/command.cpp quantize/design.cpp quantize/exports.cpp quantize/summary.cpp
  ranks.cpp results.cpp shard_folders.cpp summary.cpp values.cpp)
target_link_libraries(flashkmeans_cli
  PUBLIC flashkmeans_report flashkmeans_io flashkmeans_static
  PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json)
# This code spends its time in the compiler, not in a run.
target_compile_options(flashkmeans_cli PRIVATE $<$<CONFIG:Release>:-O1>)
flashkmeans_unity(flashkmeans_cli)
set_property(SOURCE json.cpp parser.cpp PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)  # Each has a heavy header.

add_executable(flashkmeans_program main.cpp)
target_link_libraries(flashkmeans_program PRIVATE flashkmeans_cli)
set_target_properties(flashkmeans_program PROPERTIES
  OUTPUT_NAME flashkmeans RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
foreach(module flashkmeans_mpi flashkmeans_arrow)
  if(TARGET ${module})
    add_dependencies(flashkmeans_program ${module})
  endif()
endforeach()
if(NOT CMAKE_CROSSCOMPILING)
  add_custom_command(TARGET flashkmeans_program POST_BUILD
    COMMAND flashkmeans_program completion > ${PROJECT_BINARY_DIR}/flashkmeans.bash
    BYPRODUCTS ${PROJECT_BINARY_DIR}/flashkmeans.bash)
endif()
