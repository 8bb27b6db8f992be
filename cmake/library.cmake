# The library as users get it: libskew.a, with a pkg-config file and a CMake package that hold no absolute path.
#
# The archive is one object, linked from the internal archive, in which only the names that begin with skew_ stay
# global. Its section groups are dissolved, or a C++ user's copy of a template would displace one that is local here.
include(CMakePackageConfigHelpers)

set(archive ${PROJECT_BINARY_DIR}/libskew.a)
set(object ${PROJECT_BINARY_DIR}/generated/skew.o)
if(CMAKE_C_COMPILER_ID STREQUAL GNU)
  target_compile_options(adapter PRIVATE -fno-gnu-unique) # objcopy cannot hide those
  set(machine_code -flinker-output=nolto-rel) # nor names in the bytecode of a build with -flto
endif()
add_custom_command(
  OUTPUT ${archive}
  COMMAND ${CMAKE_C_COMPILER} -r -nostdlib ${machine_code} -Wl,--whole-archive $<TARGET_FILE:libskew> -o ${object}
  COMMAND ${CMAKE_OBJCOPY} --remove-section=.group --wildcard --keep-global-symbol=skew_* ${object}
  COMMAND ${CMAKE_COMMAND} -E rm -f ${archive}
  COMMAND ${CMAKE_AR} rcs ${archive} ${object}
  DEPENDS libskew
  VERBATIM)
add_custom_target(public_library ALL DEPENDS ${archive})
add_dependencies(product public_library)

# A C compiler does not link the C++ runtime of the SimGrid adapter by itself.
set(runtime ${CMAKE_CXX_IMPLICIT_LINK_LIBRARIES} m)
list(REMOVE_ITEM runtime ${CMAKE_C_IMPLICIT_LINK_LIBRARIES})
list(REMOVE_DUPLICATES runtime)

list(JOIN runtime " -l" pc_runtime)
list(JOIN library_packages ", " pc_requires)
string(REPLACE ">=" " >= " pc_requires "${pc_requires}")
file(RELATIVE_PATH libdir_to_includedir ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/skew.pc.in generated/skew.pc @ONLY)
configure_file(cmake/skew-config.cmake.in generated/skew-config.cmake @ONLY)
write_basic_package_version_file(generated/skew-config-version.cmake COMPATIBILITY AnyNewerVersion)

install(FILES ${archive} TYPE LIB)
install(FILES sim/skew.h TYPE INCLUDE)
install(FILES ${PROJECT_BINARY_DIR}/generated/skew.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
install(FILES ${PROJECT_BINARY_DIR}/generated/skew-config.cmake ${PROJECT_BINARY_DIR}/generated/skew-config-version.cmake
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/skew)
