# The target graphstate::graphstate, from cargo or from a library that is already built.
set(GRAPHSTATE_PREBUILT "" CACHE PATH "A folder that holds the built library, such as target/release; cargo is then not run")
set(GRAPHSTATE_PROFILE release CACHE STRING "The cargo profile")
set(GRAPHSTATE_TARGET_DIR "${PROJECT_BINARY_DIR}/cargo" CACHE PATH "Where cargo builds")

set(shared_name ${CMAKE_SHARED_LIBRARY_PREFIX}graphstate${CMAKE_SHARED_LIBRARY_SUFFIX})
add_library(graphstate::graphstate SHARED IMPORTED GLOBAL)
if(GRAPHSTATE_PREBUILT)
  set(built "${GRAPHSTATE_PREBUILT}")
else()
  find_program(GRAPHSTATE_CARGO cargo HINTS "$ENV{HOME}/.cargo/bin" REQUIRED)
  string(REGEX REPLACE "^dev$" debug folder ${GRAPHSTATE_PROFILE})
  set(built "${GRAPHSTATE_TARGET_DIR}/${folder}")
  add_custom_target(graphstate_cargo ALL
    COMMAND "${GRAPHSTATE_CARGO}" build --profile ${GRAPHSTATE_PROFILE} --target-dir "${GRAPHSTATE_TARGET_DIR}"
    BYPRODUCTS "${built}/${shared_name}" WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}" USES_TERMINAL)
  add_dependencies(graphstate::graphstate graphstate_cargo)
endif()
set_target_properties(graphstate::graphstate PROPERTIES
  IMPORTED_LOCATION "${built}/${shared_name}" IMPORTED_NO_SONAME TRUE
  INTERFACE_INCLUDE_DIRECTORIES "${PROJECT_SOURCE_DIR}/include")
