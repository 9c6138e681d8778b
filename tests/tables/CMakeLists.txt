if(NOT FLASHKMEANS_CLI)
  return()
endif()

find_package(Python REQUIRED COMPONENTS Interpreter)
set(topics sparse)
if(TARGET flashkmeans_arrow)
  list(APPEND topics reading missing exports memory)
endif()
foreach(topic IN LISTS topics)
  add_test(NAME tables.${topic}
    COMMAND ${Python_EXECUTABLE} -m pytest -q -rs -p no:cacheprovider ${CMAKE_CURRENT_SOURCE_DIR}/test_${topic}.py)
  set_tests_properties(tables.${topic} PROPERTIES
    ENVIRONMENT "FLASHKMEANS_PROGRAM=${PROJECT_BINARY_DIR}/flashkmeans;PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/cli")
endforeach()
