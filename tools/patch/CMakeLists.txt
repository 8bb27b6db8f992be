# `skew fix --patch` is written in Python, whose own parser it needs. It is installed with the rest of lib/skew.
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.py)
foreach(source ${sources})
  configure_file(${source} ${PROJECT_BINARY_DIR}/lib/skew/patch/${source} COPYONLY)
endforeach()
