# The library's targets, from cargo or from a folder that cargo has built into.

# What cargo names the files, the name that programs load the shared library by, and what the static one needs.
set(static_name ${CMAKE_STATIC_LIBRARY_PREFIX}graphstate${CMAKE_STATIC_LIBRARY_SUFFIX})
set(tool_name graphstate${CMAKE_EXECUTABLE_SUFFIX})
set(import_name "")
if(WIN32)
  set(shared_name graphstate.dll)
  set(soname ${shared_name})
  set(import_name libgraphstate.dll.a)
  if(MSVC)
    set(import_name graphstate.dll.lib)
  endif()
  set(system_libraries bcrypt dbghelp ntdll userenv ws2_32)
elseif(APPLE)
  set(shared_name libgraphstate.dylib)
  set(soname libgraphstate.${PROJECT_VERSION_MAJOR}.dylib)
  set(system_libraries m)
else()
  set(shared_name libgraphstate.so)
  set(soname libgraphstate.so.${PROJECT_VERSION_MAJOR})
  set(system_libraries ${CMAKE_DL_LIBS} m)
  if(NOT ANDROID)
    list(PREPEND system_libraries pthread)
  endif()
endif()

if(GRAPHSTATE_PREBUILT)
  set(built "${GRAPHSTATE_PREBUILT}")
  if(NOT EXISTS "${built}/${shared_name}")
    message(FATAL_ERROR "GRAPHSTATE_PREBUILT is ${built}, which has no ${shared_name}")
  endif()
else()
  find_program(GRAPHSTATE_CARGO cargo HINTS "$ENV{HOME}/.cargo/bin" REQUIRED)
  string(REGEX REPLACE "^dev$" debug folder ${GRAPHSTATE_PROFILE})
  cmake_path(APPEND GRAPHSTATE_TARGET_DIR ${GRAPHSTATE_RUST_TARGET} ${folder} OUTPUT_VARIABLE built)
  set(products ${shared_name} ${import_name} ${static_name})
  list(TRANSFORM products PREPEND "${built}/")
  add_custom_target(graphstate_cargo ALL
    COMMAND "${GRAPHSTATE_CARGO}" build --locked --profile ${GRAPHSTATE_PROFILE} --target-dir "${GRAPHSTATE_TARGET_DIR}"
      --no-default-features $<$<BOOL:${GRAPHSTATE_JIT}>:--features=jit> $<$<BOOL:${GRAPHSTATE_TOOL}>:--features=cli>
      $<$<BOOL:${GRAPHSTATE_RUST_TARGET}>:--target=${GRAPHSTATE_RUST_TARGET}>
    BYPRODUCTS ${products} WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}" USES_TERMINAL VERBATIM COMMAND_EXPAND_LISTS)
endif()

# A copy under the soname, which programs find through their run path.
set(shared "${PROJECT_BINARY_DIR}/lib/${soname}")
file(MAKE_DIRECTORY "${PROJECT_BINARY_DIR}/lib")
add_custom_target(graphstate_library ALL
  COMMAND "${CMAKE_COMMAND}" -E copy_if_different "${built}/${shared_name}" "${shared}" BYPRODUCTS "${shared}" VERBATIM)
if(TARGET graphstate_cargo)
  add_dependencies(graphstate_library graphstate_cargo)
endif()

include(cmake/Targets.cmake)
set(import "${built}/${import_name}")
graphstate_targets("${shared}" "${import}" "${built}/${static_name}" "${PROJECT_SOURCE_DIR}/include" "${system_libraries}")
add_dependencies(graphstate::graphstate graphstate_library)
add_dependencies(graphstate::static graphstate_library)
