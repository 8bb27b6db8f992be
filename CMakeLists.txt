cmake_minimum_required(VERSION 3.19)
file(STRINGS sim/skew.h version REGEX "define SKEW_VERSION ")
string(REGEX MATCH "[0-9.]+" version "${version}")
project(skew VERSION ${version} DESCRIPTION "multi-GPU simulator and race checker" LANGUAGES C CXX)
include(GNUInstallDirs)

option(SKEW_WERROR "Treat compiler warnings in the source as errors" OFF)
option(SKEW_SANITIZE "Build with ASan and UBSan" OFF)
option(SKEW_TESTS "Build the tests" ON)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

find_package(PkgConfig REQUIRED)
# A package that the library links, and so its users must too.
macro(library_needs name package)
  pkg_check_modules(${name} REQUIRED IMPORTED_TARGET ${package})
  list(APPEND library_packages ${package})
endmacro()
library_needs(GLIB glib-2.0>=2.68)
library_needs(CJSON libcjson)
library_needs(SIMGRID simgrid>=3.30)
library_needs(ZLIB zlib)

# Fused multiply-adds would make a run's last digits depend on the processor.
add_compile_options(-ffp-contract=off)
if(SKEW_SANITIZE)
  add_compile_options(-fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=address,undefined)
endif()
set(warnings -Wall -Wextra -Wshadow $<$<BOOL:${SKEW_WERROR}>:-Werror>)

# Each file that matches the patterns becomes a row of a table: its name, without any .json, and its bytes.
function(embed table)
  file(GLOB files CONFIGURE_DEPENDS ${ARGN})
  set(rows "")
  foreach(path ${files})
    get_filename_component(name ${path} NAME)
    string(REGEX REPLACE "\\.json$" "" name ${name})
    file(READ ${path} bytes HEX)
    string(REGEX REPLACE "(..)" "\\\\x\\1" bytes "${bytes}")
    string(APPEND rows "{\"${name}\", \"${bytes}\"},\n")
  endforeach()
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${files})
  file(GENERATE OUTPUT generated/${table}.inc CONTENT "${rows}")
endfunction()
embed(builtin_systems configs/*.json)
embed(builtin_models configs/models/*.json)
embed(page_files sim/report/html/*.html sim/report/html/*.css sim/report/html/*.js)

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS sim/*.c models/*.c)
add_library(core OBJECT ${library_sources})
target_link_libraries(core PRIVATE PkgConfig::CJSON PkgConfig::ZLIB m)
add_library(adapter OBJECT models/fabric/simgrid.cpp)
target_link_libraries(adapter PRIVATE PkgConfig::SIMGRID)
foreach(target core adapter)
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_compile_options(${target} PRIVATE ${warnings} -fno-semantic-interposition)
  target_include_directories(${target} PUBLIC sim PRIVATE . ${CMAKE_CURRENT_BINARY_DIR}/generated)
  target_link_libraries(${target} PUBLIC PkgConfig::GLIB)
endforeach()

# This archive shows its internals, to the tools and the tests. cmake/library.cmake makes the users' from it, which may
# go into a shared object.
add_library(libskew STATIC)
set_target_properties(libskew PROPERTIES OUTPUT_NAME skew_internal)
target_link_libraries(libskew PUBLIC core adapter)

# Each tools/cli/commands/NAME.c defines NAME_COMMAND, which becomes a row of the table in tools/cli/main.c.
file(GLOB commands CONFIGURE_DEPENDS tools/cli/commands/*.c)
set(rows "")
foreach(command ${commands})
  get_filename_component(name ${command} NAME_WE)
  string(TOUPPER ${name} name)
  string(APPEND rows "COMMAND(${name}_COMMAND)\n")
endforeach()
file(GENERATE OUTPUT generated/commands.inc CONTENT "${rows}")

file(GLOB_RECURSE cli_sources CONFIGURE_DEPENDS tools/cli/*.c)
add_executable(skew ${cli_sources})
target_compile_options(skew PRIVATE ${warnings})
target_include_directories(skew PRIVATE . ${CMAKE_CURRENT_BINARY_DIR}/generated)
target_link_libraries(skew PRIVATE core ${CMAKE_DL_LIBS})

# The program has the adapter as a module, whose bytes it holds.
set(adapter_file ${CMAKE_CURRENT_BINARY_DIR}/generated/adapter.so)
add_library(adapter_module MODULE)
set_target_properties(adapter_module PROPERTIES PREFIX "" OUTPUT_NAME adapter LIBRARY_OUTPUT_DIRECTORY generated)
target_link_libraries(adapter_module PRIVATE adapter)
add_dependencies(skew adapter_module)
set_source_files_properties(tools/cli/simgrid_loader.c PROPERTIES OBJECT_DEPENDS ${adapter_file}
                                                                  COMPILE_DEFINITIONS ADAPTER_FILE="${adapter_file}")

# All that `cmake --install` needs, without the tests.
add_custom_target(product)
add_dependencies(product skew)

if(SKEW_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
add_subdirectory(tools/record)
add_subdirectory(tools/hw)
add_subdirectory(tools/bench)
if(NOT SKEW_SANITIZE) # which is for the tests alone
  add_subdirectory(tools/install)
  include(cmake/library.cmake)
  include(cmake/install.cmake)
endif()
