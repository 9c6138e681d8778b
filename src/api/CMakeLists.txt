# The entry points, and the two libraries that gather the objects of every part.
flashkmeans_part(api devices.cpp plan.cpp queue.cpp self_check.cpp version.cpp)
target_compile_definitions(flashkmeans_api PRIVATE FLASHKMEANS_VERSION="${PROJECT_VERSION}")
flashkmeans_part(quantizers_and_c c_api.cpp quantizers.cpp)

get_property(objects GLOBAL PROPERTY FLASHKMEANS_OBJECTS)
add_library(flashkmeans SHARED ${objects})
add_library(flashkmeans_static STATIC ${objects})
# The soname does not follow the version: programs that are linked to it must keep running.
set_target_properties(flashkmeans PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0.1)

foreach(library flashkmeans flashkmeans_static)
  set_target_properties(${library} PROPERTIES OUTPUT_NAME flashkmeans LINKER_LANGUAGE CXX)
  target_compile_features(${library} INTERFACE cxx_std_20)
  target_include_directories(${library} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  target_link_libraries(${library} PRIVATE Threads::Threads)
  if(FLASHKMEANS_WITH_CUDA)
    target_link_libraries(${library} PRIVATE CUDA::cudart_static)
  endif()
endforeach()
