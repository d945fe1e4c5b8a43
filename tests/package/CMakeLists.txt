# Someone else's project, which tools/check-package builds outside the checkout with copies of the quickstart programs.
cmake_minimum_required(VERSION 3.20)
project(user LANGUAGES C CXX)

if(URL)
  include(FetchContent)
  FetchContent_Declare(graphstate GIT_REPOSITORY "${URL}" GIT_TAG "${COMMIT}")
  FetchContent_MakeAvailable(graphstate)
else()
  find_package(graphstate 0.1 REQUIRED)
endif()

enable_testing()
foreach(extension c cpp)
  foreach(library graphstate static)
    set(name ${extension}_${library})
    add_executable(${name} quickstart.${extension})
    target_link_libraries(${name} PRIVATE graphstate::${library})
    target_compile_options(${name} PRIVATE -Wall -Wextra -pedantic -Werror)
    set_target_properties(${name} PROPERTIES
      C_STANDARD 99 C_EXTENSIONS OFF CXX_STANDARD 17 CXX_EXTENSIONS OFF NO_SYSTEM_FROM_IMPORTED ON)
    add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}")
  endforeach()
endforeach()
