# Compilers, flags and the helper that declares one target for each source folder.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

find_package(Threads REQUIRED)

if(PROJECT_IS_TOP_LEVEL)
  find_program(FLASHKMEANS_CCACHE ccache)
  if(FLASHKMEANS_CCACHE)
    set(CMAKE_CXX_COMPILER_LAUNCHER ${FLASHKMEANS_CCACHE})
    set(CMAKE_CUDA_COMPILER_LAUNCHER ${FLASHKMEANS_CCACHE})
  endif()
endif()

set(FLASHKMEANS_WITH_CUDA OFF)
if(FLASHKMEANS_CUDA)
  include(CheckLanguage)
  check_language(CUDA)
  if(CMAKE_CUDA_COMPILER)
    if(DEFINED CMAKE_CUDA_ARCHITECTURES)
      enable_language(CUDA)
    else()
      # Other cards compile the sm_80 PTX when the program first runs, which needs a driver as new as the toolkit.
      set(CMAKE_CUDA_ARCHITECTURES 75-real 80 90a-real)
      enable_language(CUDA)
      # A strict build keeps to one card for each kernel path. For these two, a few kernels spill a few registers.
      if(CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 12.8 AND NOT FLASHKMEANS_WERROR)
        list(APPEND CMAKE_CUDA_ARCHITECTURES 100-real 120-real)
      endif()
    endif()
    set(CMAKE_CUDA_STANDARD 20)
    # CMake learnt this flag in 3.25.2.
    set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
    set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
    find_package(CUDAToolkit 12.4 REQUIRED)
    set(FLASHKMEANS_WITH_CUDA ON)
  else()
    message(STATUS "nvcc was not found: flashkmeans will run on the CPU only")
  endif()
endif()

# Contracting a * b + c would make the bits depend on the compiler.
add_library(flashkmeans_flags INTERFACE)
target_include_directories(flashkmeans_flags INTERFACE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_compile_options(flashkmeans_flags INTERFACE
  $<$<COMPILE_LANGUAGE:CXX>:-Wall -Wextra -Wshadow -ffp-contract=off -fno-math-errno>
  $<$<AND:$<COMPILE_LANGUAGE:CXX>,$<BOOL:${FLASHKMEANS_WERROR}>>:-Werror>)
target_link_libraries(flashkmeans_flags INTERFACE Threads::Threads)
if(FLASHKMEANS_WITH_CUDA)
  target_compile_definitions(flashkmeans_flags INTERFACE FLASHKMEANS_WITH_CUDA)
  target_include_directories(flashkmeans_flags SYSTEM INTERFACE ${CUDAToolkit_INCLUDE_DIRS})
  target_link_libraries(flashkmeans_flags INTERFACE ${CMAKE_DL_LIBS})
endif()

# A part of libflashkmeans. src/api gathers the objects of all parts into the static and the shared library.
function(flashkmeans_part name)
  add_library(flashkmeans_${name} OBJECT ${ARGN})
  target_link_libraries(flashkmeans_${name} PRIVATE flashkmeans_flags)
  set_property(GLOBAL APPEND PROPERTY FLASHKMEANS_OBJECTS $<TARGET_OBJECTS:flashkmeans_${name}>)
endfunction()
