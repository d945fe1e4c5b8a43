# Defines graphstate::graphstate and graphstate::static, for the build and for the installed package alike.

# `shared` is the file that programs load, and `import` is what they link to on Windows.
function(graphstate_targets shared import static include system_libraries)
  cmake_path(GET shared FILENAME soname)
  if(APPLE)
    string(PREPEND soname @rpath/)
  endif()
  add_library(graphstate::graphstate SHARED IMPORTED GLOBAL)
  set_target_properties(graphstate::graphstate PROPERTIES
    IMPORTED_LOCATION "${shared}" IMPORTED_SONAME ${soname} INTERFACE_INCLUDE_DIRECTORIES "${include}")
  if(WIN32)
    set_target_properties(graphstate::graphstate PROPERTIES IMPORTED_IMPLIB "${import}")
  endif()
  add_library(graphstate::static STATIC IMPORTED GLOBAL)
  set_target_properties(graphstate::static PROPERTIES
    IMPORTED_LOCATION "${static}" INTERFACE_LINK_LIBRARIES "${system_libraries}"
    INTERFACE_INCLUDE_DIRECTORIES "${include}")
endfunction()
