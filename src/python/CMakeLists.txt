# The extension modules. BUILD/python/flashkmeans is an importable package; the component `python` is the wheel.

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_folder OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_package(nanobind CONFIG REQUIRED HINTS ${nanobind_folder})

set(package ${PROJECT_BINARY_DIR}/python/flashkmeans)
file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/python/flashkmeans/*.py*)
set(copies "")
foreach(source IN LISTS sources)
  get_filename_component(name ${source} NAME)
  if(NOT IS_DIRECTORY ${source})
    add_custom_command(OUTPUT ${package}/${name} DEPENDS ${source}
      COMMAND ${CMAKE_COMMAND} -E copy ${source} ${package}/${name} COMMENT "Copying ${name}")
    list(APPEND copies ${package}/${name})
  endif()
endforeach()
add_custom_target(flashkmeans_python ALL DEPENDS ${copies})

function(flashkmeans_module name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  set(target flashkmeans_python${name})
  nanobind_add_module(${target} NB_DOMAIN flashkmeans NB_SUPPRESS_WARNINGS ${arg_SOURCES})
  target_link_libraries(${target} PRIVATE flashkmeans_flags ${arg_LIBRARIES} flashkmeans_static)
  # Our copies of the CUDA runtime and of HDF5 must not meet those of PyTorch or h5py.
  target_link_options(${target} PRIVATE LINKER:--exclude-libs,ALL)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} LIBRARY_OUTPUT_DIRECTORY ${package})
  add_dependencies(flashkmeans_python ${target})
  install(TARGETS ${target} LIBRARY DESTINATION flashkmeans COMPONENT python EXCLUDE_FROM_ALL)
endfunction()

flashkmeans_module(_core SOURCES core.cpp operand.cpp)
# Debian's static HDF5 cannot go into a shared object.
if(TARGET flashkmeans_io AND NOT FLASHKMEANS_STATIC_DEPS)
  flashkmeans_module(_files SOURCES files.cpp quantizer_file.cpp result_file.cpp LIBRARIES flashkmeans_io)
  if(TARGET flashkmeans_arrow)
    add_dependencies(flashkmeans_python_files flashkmeans_arrow)
    file(MAKE_DIRECTORY ${package})
    file(CREATE_LINK ../../libflashkmeans_arrow.so ${package}/libflashkmeans_arrow.so SYMBOLIC)
  endif()
endif()

if(SKBUILD AND TARGET flashkmeans_program)
  configure_file(launcher.in launcher @ONLY)
  install(PROGRAMS ${CMAKE_CURRENT_BINARY_DIR}/launcher DESTINATION ${SKBUILD_SCRIPTS_DIR} RENAME flashkmeans
    COMPONENT python)
endif()
