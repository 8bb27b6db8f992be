# Each NAME_test.c is one GLib test program. The other C files of these folders are helpers that all share.
file(GLOB helper_sources CONFIGURE_DEPENDS */*.c)
list(FILTER helper_sources EXCLUDE REGEX "_(test|probe)\\.c$")
add_library(test_helpers STATIC ${helper_sources})
target_include_directories(test_helpers PUBLIC ${PROJECT_SOURCE_DIR})
target_compile_definitions(test_helpers PUBLIC _GNU_SOURCE SOURCE_DIR="${PROJECT_SOURCE_DIR}" SKEW_PROGRAM="$<TARGET_FILE:skew>")
target_link_libraries(test_helpers PUBLIC libskew PkgConfig::CJSON PkgConfig::ZLIB m)

file(GLOB test_sources CONFIGURE_DEPENDS */*_test.c)
foreach(source ${test_sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE test_helpers)
  add_dependencies(${name} skew)
  add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  # Each simulation is a fork, which copies the page tables of ASan's quarantine; that is 256 MiB by default.
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "G_SLICE=always-malloc;ASAN_OPTIONS=quarantine_size_mb=48"
                                          TIMEOUT 600)
endforeach()

# The fuzz targets are among the helpers. With SKEW_FUZZ, which tools/fuzz.sh sets, libFuzzer drives them too.
target_link_libraries(fuzz_test PRIVATE skew_kernel)
if(SKEW_FUZZ)
  add_executable(fuzzer fuzz/libfuzzer.c)
  target_link_libraries(fuzzer PRIVATE test_helpers skew_kernel)
  target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
endif()

# Each NAME_test.py tests the built product from outside, which the sanitizers would only slow.
if(NOT SKEW_SANITIZE)
  add_executable(schema_probe trace/schema_probe.c)
  target_link_libraries(schema_probe PRIVATE test_helpers)
  add_executable(twin_probe programs/twin_probe.c)
  target_link_libraries(twin_probe PRIVATE test_helpers)
  add_library(example OBJECT EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/examples/overlap.c) # gives the lint its flags
  target_link_libraries(example PRIVATE libskew)
  # The system's own Python comes first, since it has the system's packages.
  find_program(SKEW_PYTHON python3 HINTS /usr/bin)
  file(GLOB scripts CONFIGURE_DEPENDS */*_test.py)
  foreach(script ${scripts})
    get_filename_component(name ${script} NAME_WE)
    if(SKEW_PYTHON)
      add_test(NAME ${name} COMMAND ${SKEW_PYTHON} -B ${script} ${PROJECT_BINARY_DIR})
      set_tests_properties(${name} PROPERTIES TIMEOUT 600 ENVIRONMENT PYTHONPATH=${CMAKE_CURRENT_SOURCE_DIR})
    else()
      add_test(NAME ${name} COMMAND ${CMAKE_COMMAND} -E echo "ok 1 ${name} # SKIP needs python3")
    endif()
  endforeach()
endif()
