# Reading and writing files. It stays outside libflashkmeans, so that users of the library need not link HDF5.

option(FLASHKMEANS_STATIC_DEPS "Link HDF5 and the codecs statically, so that the program runs where they are absent" OFF)
option(FLASHKMEANS_LIBDEFLATE "Inflate with libdeflate if it is found, which is twice as fast as zlib" ON)

add_library(flashkmeans_io STATIC
  arrays.cpp columns.cpp compressed_matrix.cpp decoder.cpp element.cpp file.cpp folder.cpp gather.cpp input.cpp
  input_ids.cpp matrix.cpp module.cpp open.cpp skipped_rows.cpp spilled_ids.cpp stack.cpp text.cpp transpose.cpp)
target_link_libraries(flashkmeans_io PUBLIC flashkmeans_flags)

# Links one library, as an archive under FLASHKMEANS_STATIC_DEPS. Sets `found` for the caller.
function(flashkmeans_io_link name header)
  set(file ${name})
  if(FLASHKMEANS_STATIC_DEPS)
    set(file lib${name}.a)
  endif()
  string(MAKE_C_IDENTIFIER FLASHKMEANS_LIBRARY_${file} library)
  find_library(${library} ${file} ${ARGN})
  find_path(FLASHKMEANS_INCLUDE_${name} ${header} ${ARGN})
  mark_as_advanced(${library} FLASHKMEANS_INCLUDE_${name})
  set(found OFF PARENT_SCOPE)
  if(${library} AND FLASHKMEANS_INCLUDE_${name})
    target_link_libraries(flashkmeans_io PUBLIC ${${library}})
    target_include_directories(flashkmeans_io SYSTEM PUBLIC ${FLASHKMEANS_INCLUDE_${name}})
    set(found ON PARENT_SCOPE)
  endif()
endfunction()

find_package(HDF5 1.10.7 REQUIRED COMPONENTS C)
target_include_directories(flashkmeans_io SYSTEM PUBLIC ${HDF5_C_INCLUDE_DIRS})
if(FLASHKMEANS_STATIC_DEPS)
  # FindHDF5's own static mode also asks for curl and OpenSSL, which only the unused S3 driver needs.
  list(GET HDF5_C_LIBRARIES 0 hdf5_shared)
  get_filename_component(hdf5_folder ${hdf5_shared} DIRECTORY)
  find_library(FLASHKMEANS_HDF5_ARCHIVE libhdf5.a HINTS ${hdf5_folder} REQUIRED)
  target_link_libraries(flashkmeans_io PUBLIC ${FLASHKMEANS_HDF5_ARCHIVE} ${CMAKE_DL_LIBS})
  flashkmeans_io_link(sz szlib.h)
  flashkmeans_io_link(aec libaec.h)
else()
  target_link_libraries(flashkmeans_io PUBLIC HDF5::HDF5)
endif()

flashkmeans_io_link(z zlib.h REQUIRED)
flashkmeans_io_link(zstd zstd.h REQUIRED)
flashkmeans_io_link(lz4 lz4.h REQUIRED)
if(FLASHKMEANS_LIBDEFLATE)
  flashkmeans_io_link(deflate libdeflate.h)
  if(found)
    target_compile_definitions(flashkmeans_io PUBLIC FLASHKMEANS_WITH_LIBDEFLATE)
  endif()
endif()

# Imported targets must be visible in the folder that makes flashkmeans_io.
find_package(nlohmann_json REQUIRED)

# Each subfolder adds its files with target_sources(flashkmeans_io PRIVATE ...).
file(GLOB part_lists CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(part_list IN LISTS part_lists)
  get_filename_component(folder ${part_list} DIRECTORY)
  add_subdirectory(${folder})
endforeach()
flashkmeans_unity(flashkmeans_io)
# Only these call the library, which users of the readers alone then need not link.
set_property(SOURCE result/quantizer_checkpoint.cpp result/quantizer_file.cpp PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)
# It needs the library's thread pool, which those who only read files do not link.
set_property(SOURCE result/blobs.cpp PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)

include(GNUInstallDirs)
file(RELATIVE_PATH library_folder ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_property(SOURCE module.cpp PROPERTY COMPILE_DEFINITIONS FLASHKMEANS_LIBRARY_FOLDER="${library_folder}")
target_link_libraries(flashkmeans_io PUBLIC ${CMAKE_DL_LIBS})
