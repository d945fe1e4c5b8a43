# Runs the program ECHO on seven samples, in chunks of three.
set(samples "$ENV{GRAPHSTATE_SCRATCH}/samples.txt")
file(WRITE "${samples}" "8\n4\n0\n1\n0\n0\n-2")
execute_process(COMMAND ${ECHO} 0.5 2 3 INPUT_FILE "${samples}" OUTPUT_VARIABLE output COMMAND_ERROR_IS_FATAL ANY)
if(NOT output STREQUAL "8\n4\n4\n3\n2\n1.5\n-1\n")
  message(FATAL_ERROR "echo printed:\n${output}")
endif()
