# What pip runs: builds the library and the extension, and puts both in the package with the header.
cmake_minimum_required(VERSION 3.26)
project(graphstate_python LANGUAGES C)

add_subdirectory(../.. library)
find_package(Python REQUIRED COMPONENTS Interpreter Development.SABIModule NumPy)

# It is given the library's functions at run time, so it links to no one build of them.
Python_add_library(_arrays MODULE USE_SABI 3.11 WITH_SOABI src/graphstate/_arrays.c)
target_include_directories(_arrays PRIVATE ../../include ${Python_NumPy_INCLUDE_DIRS})

install(TARGETS _arrays DESTINATION graphstate)
install(FILES ../../include/graphstate.h DESTINATION graphstate)
install(PROGRAMS $<TARGET_FILE:graphstate::graphstate> DESTINATION graphstate/lib)
