# Builds the library with cargo, and the C tests and examples against it. docs/c.md lists the options.
cmake_minimum_required(VERSION 3.20)

file(STRINGS Cargo.toml version REGEX "^version = " LIMIT_COUNT 1)
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version}")
project(graphstate VERSION ${version} LANGUAGES C)

string(COMPARE EQUAL "${CMAKE_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}" top_level)
option(GRAPHSTATE_TESTS "Build the tests and the examples" ${top_level})

include(cmake/Library.cmake)
if(GRAPHSTATE_TESTS)
  enable_testing()
  include(cmake/Tests.cmake)
endif()
