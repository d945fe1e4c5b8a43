# What cmake --install copies. The package files find the rest by relative paths, so the whole prefix can be moved.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

if(WIN32)
  set(shared_dir "${CMAKE_INSTALL_BINDIR}")
  install(FILES "${import}" TYPE LIB)
else()
  set(shared_dir "${CMAKE_INSTALL_LIBDIR}")
  file(CREATE_LINK ${soname} "${PROJECT_BINARY_DIR}/lib/${shared_name}" SYMBOLIC)
  install(FILES "${PROJECT_BINARY_DIR}/lib/${shared_name}" TYPE LIB)
endif()
install(PROGRAMS "${shared}" DESTINATION "${shared_dir}")
install(FILES "${built}/${static_name}" TYPE LIB)
install(DIRECTORY include/ TYPE INCLUDE)
if(GRAPHSTATE_TOOL)
  install(PROGRAMS "${built}/${tool_name}" TYPE BIN)
endif()

set(package_dir "${CMAKE_INSTALL_LIBDIR}/cmake/graphstate")
set(package "${PROJECT_BINARY_DIR}/package")
configure_package_config_file(cmake/graphstate-config.cmake.in "${package}/graphstate-config.cmake"
  INSTALL_DESTINATION "${package_dir}" PATH_VARS shared_dir CMAKE_INSTALL_LIBDIR CMAKE_INSTALL_INCLUDEDIR
  NO_SET_AND_CHECK_MACRO)
write_basic_package_version_file("${package}/graphstate-config-version.cmake" COMPATIBILITY SameMajorVersion)
install(FILES "${package}/graphstate-config.cmake" "${package}/graphstate-config-version.cmake" cmake/Targets.cmake
  DESTINATION "${package_dir}")

file(RELATIVE_PATH headers_from_pc "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
list(JOIN system_libraries " -l" private_libraries)
configure_file(cmake/graphstate.pc.in "${package}/graphstate.pc" @ONLY)
install(FILES "${package}/graphstate.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
