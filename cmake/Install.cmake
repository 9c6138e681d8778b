# What other projects see: exported symbols, target names, installed files and packages.

option(FLASHKMEANS_INSTALL "Generate install rules" ${PROJECT_IS_TOP_LEVEL})

add_library(flashkmeans::flashkmeans ALIAS flashkmeans)
add_library(flashkmeans::static ALIAS flashkmeans_static)
set(symbols ${CMAKE_CURRENT_LIST_DIR}/flashkmeans.map)
target_link_options(flashkmeans PRIVATE LINKER:--version-script=${symbols})
set_target_properties(flashkmeans PROPERTIES LINK_DEPENDS ${symbols})
set_target_properties(flashkmeans_static PROPERTIES EXPORT_NAME static)
# A project that enables only C does not know the C++ runtime.
target_link_libraries(flashkmeans_static INTERFACE "$<$<LINK_LANGUAGE:C>:stdc++>" "$<$<LINK_LANGUAGE:C>:m>")

if(SKBUILD)
  # The program and the package look for their modules beside themselves. The command is src/python/launcher.in.
  foreach(target flashkmeans_program flashkmeans_mpi)
    if(TARGET ${target})
      install(TARGETS ${target} DESTINATION flashkmeans COMPONENT python)
    endif()
  endforeach()
  if(FLASHKMEANS_CLI)
    flashkmeans_install_arrow(flashkmeans COMPONENT python)
  endif()
  return()
endif()
if(NOT FLASHKMEANS_INSTALL)
  return()
endif()

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/flashkmeans)

install(DIRECTORY include/flashkmeans TYPE INCLUDE)
install(TARGETS flashkmeans EXPORT flashkmeans-shared INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS flashkmeans_static EXPORT flashkmeans-static INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT flashkmeans-shared NAMESPACE flashkmeans:: DESTINATION ${package_folder})
install(EXPORT flashkmeans-static NAMESPACE flashkmeans:: DESTINATION ${package_folder})
configure_package_config_file(cmake/flashkmeans-config.cmake.in package/flashkmeans-config.cmake
  INSTALL_DESTINATION ${package_folder})
write_basic_package_version_file(package/flashkmeans-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/package/flashkmeans-config.cmake
  ${PROJECT_BINARY_DIR}/package/flashkmeans-config-version.cmake DESTINATION ${package_folder})

# Paths relative to the .pc file stay right under `cmake --install --prefix` and in an unpacked archive.
file(RELATIVE_PATH pc_to_prefix ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
file(RELATIVE_PATH prefix_to_lib ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_LIBDIR})
file(RELATIVE_PATH prefix_to_include ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
set(private_libraries "-lstdc++ -lm -pthread")
if(FLASHKMEANS_WITH_CUDA)
  set(private_libraries "-L${CUDAToolkit_LIBRARY_DIR} -lcudart_static -ldl -lrt ${private_libraries}")
endif()
configure_file(cmake/flashkmeans.pc.in package/flashkmeans.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/package/flashkmeans.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

if(TARGET flashkmeans_program)
  install(TARGETS flashkmeans_program)
  flashkmeans_install_arrow(${CMAKE_INSTALL_LIBDIR}/flashkmeans)
  install(FILES ${PROJECT_BINARY_DIR}/flashkmeans.bash RENAME flashkmeans OPTIONAL
    DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
endif()
if(TARGET flashkmeans_mpi)
  install(TARGETS flashkmeans_mpi DESTINATION ${CMAKE_INSTALL_LIBDIR}/flashkmeans)
endif()

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_PACKAGE_VENDOR flashkmeans)
  set(CPACK_PACKAGE_CONTACT flashkmeans)
  set(CPACK_STRIP_FILES ON)
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  set(CPACK_SOURCE_GENERATOR TGZ)
  set(CPACK_SOURCE_IGNORE_FILES "/[.]git/;^${PROJECT_SOURCE_DIR}/build")
  set(CPACK_VERBATIM_VARIABLES ON)
  include(CPack)
endif()
