# Each file in c_tests and examples_c is a program, and a test that passes when it exits with 0. It runs in the project's
# root, and GRAPHSTATE_SCRATCH names a folder of its own for the files that it writes.
option(GRAPHSTATE_VALGRIND "Also run each of c_tests under valgrind, with the label valgrind" OFF)
if(GRAPHSTATE_VALGRIND)
  find_program(GRAPHSTATE_VALGRIND_PROGRAM valgrind REQUIRED)
endif()
find_package(Threads REQUIRED)

function(graphstate_test name label)
  set(scratch "${PROJECT_BINARY_DIR}/scratch/${name}")
  file(MAKE_DIRECTORY "${scratch}")
  add_test(NAME ${name} COMMAND ${ARGN} WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}")
  set_tests_properties(${name} PROPERTIES LABELS ${label} ENVIRONMENT "GRAPHSTATE_SCRATCH=${scratch}" TIMEOUT 900)
endfunction()

function(graphstate_program name source label)
  add_executable(${name} "${source}")
  target_link_libraries(${name} PRIVATE graphstate::graphstate Threads::Threads $<$<BOOL:${UNIX}>:m>)
  # The project's own headers are not system headers, so that warnings in them show.
  set_target_properties(${name} PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF NO_SYSTEM_FROM_IMPORTED ON)
  if(NOT MSVC)
    target_compile_options(${name} PRIVATE -Wall -Wextra -pedantic -Werror)
  endif()
  graphstate_test(${name} ${label} ${name})
endfunction()

file(GLOB sources CONFIGURE_DEPENDS c_tests/*.c)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM stem)
  graphstate_program(test_${stem} "${source}" c)
  if(GRAPHSTATE_VALGRIND)
    graphstate_test(valgrind_${stem} valgrind "${GRAPHSTATE_VALGRIND_PROGRAM}" --quiet --error-exitcode=1 --fair-sched=yes
      --leak-check=full --show-leak-kinds=definite,indirect --errors-for-leak-kinds=definite,indirect
      $<TARGET_FILE:test_${stem}>)
  endif()
endforeach()

file(GLOB sources CONFIGURE_DEPENDS examples_c/*.c)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM stem)
  graphstate_program(${stem} "${source}" example)
endforeach()
