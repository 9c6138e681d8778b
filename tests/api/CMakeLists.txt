# These link the shared library, so they see what users see.
flashkmeans_test(api SOURCES c_api_test.cpp quantizer_methods_test.cpp quantizers_test.cpp LIBRARIES test_support flashkmeans)
flashkmeans_unity(api_test)

add_executable(separate_threads consumer/separate_threads.cpp)
target_link_libraries(separate_threads PRIVATE flashkmeans_flags flashkmeans)
add_test(NAME api.separate_threads COMMAND separate_threads)

# The code blocks of a page, one after the other, are a program.
foreach(language c cpp)
  set(page ${PROJECT_SOURCE_DIR}/docs/${language}.md)
  set(source ${CMAKE_CURRENT_BINARY_DIR}/docs_example.${language})
  add_custom_command(OUTPUT ${source} DEPENDS ${page} VERBATIM
    COMMAND sed -n -e "/^```${language}\$/,/^```\$/ {" -e "/^```/!w ${source}" -e "}" ${page})
  add_executable(docs_${language} ${source})
  target_link_libraries(docs_${language} PRIVATE flashkmeans::flashkmeans)
  add_test(NAME api.docs_${language} COMMAND docs_${language})
endforeach()

add_test(NAME api.exports COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check_exports $<TARGET_FILE:flashkmeans>)
find_package(Python REQUIRED COMPONENTS Interpreter)
add_test(NAME api.abi
  COMMAND ${Python_EXECUTABLE} -m pytest -q -rs -p no:cacheprovider ${CMAKE_CURRENT_SOURCE_DIR}/test_abi.py)
set_tests_properties(api.abi PROPERTIES ENVIRONMENT FLASHKMEANS_LIBRARY=$<TARGET_FILE:flashkmeans>)
if(FLASHKMEANS_INSTALL AND NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  add_test(NAME api.package COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check_package ${PROJECT_BINARY_DIR})
endif()
