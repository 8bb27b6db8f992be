# The backend of `skew hw`. All but cuda/ builds anywhere, and the tests run that on a stand-in for the driver.
option(SKEW_HW "Build the backend of skew hw, if the CUDA toolkit is there" ON)
find_package(Threads REQUIRED)

file(GLOB core_sources CONFIGURE_DEPENDS script/*.c run/*.c)
add_library(hw_core STATIC EXCLUDE_FROM_ALL ${core_sources})
target_compile_options(hw_core PRIVATE ${warnings})
target_include_directories(hw_core PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(hw_core PUBLIC libskew PkgConfig::CJSON Threads::Threads ${CMAKE_DL_LIBS} m)

set(cli ${PROJECT_SOURCE_DIR}/tools/cli)
file(GLOB terminal CONFIGURE_DEPENDS ${cli}/terminal/*.c)
add_library(hw_main OBJECT EXCLUDE_FROM_ALL main.c ${cli}/commands/hw.c ${cli}/home.c ${cli}/inputs.c ${cli}/options.c
            ${cli}/outfile.c ${terminal})
target_compile_options(hw_main PRIVATE ${warnings})
target_link_libraries(hw_main PUBLIC hw_core)

if(SKEW_TESTS)
  add_executable(hw_stand_in) # its driver is among the tests' helpers
  target_link_libraries(hw_stand_in PRIVATE hw_main test_helpers hw_core)
  file(GLOB hw_tests CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tests/hw/*_test.c)
  foreach(source ${hw_tests})
    get_filename_component(name ${source} NAME_WE)
    target_link_libraries(${name} PRIVATE hw_core)
    target_compile_definitions(${name} PRIVATE STAND_IN="$<TARGET_FILE:hw_stand_in>")
    add_dependencies(${name} hw_stand_in)
  endforeach()
endif()

if(SKEW_HW AND NOT SKEW_SANITIZE)
  find_package(CUDAToolkit 12 QUIET)
endif()
if(NOT CUDAToolkit_FOUND OR NOT CUDAToolkit_NVCC_EXECUTABLE OR NOT SKEW_HW OR SKEW_SANITIZE)
  message(STATUS "The backend of skew hw is not built")
  return()
endif()

# Machine code for Ampere and Hopper, and PTX for the rest. Only Hopper's has dependent launches.
set(oldest 75)
if(CUDAToolkit_VERSION_MAJOR LESS 13)
  set(oldest 70)
endif()
file(GLOB kernel_headers CONFIGURE_DEPENDS stamps/*.h cuda/kernel.h)
add_custom_command(
  OUTPUT kernel.o
  COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -c ${CMAKE_CURRENT_SOURCE_DIR}/cuda/kernel.cu -o kernel.o -I${PROJECT_SOURCE_DIR}
          -Xcompiler -fPIC -Wno-deprecated-gpu-targets -gencode "arch=compute_${oldest},code=[compute_${oldest},sm_80]"
          -gencode "arch=compute_90,code=[compute_90,sm_90]"
  DEPENDS cuda/kernel.cu ${kernel_headers}
  VERBATIM)

# It links the runtime dynamically, so that `skew record` can stand in for it.
file(GLOB cuda_sources CONFIGURE_DEPENDS cuda/*.c)
add_executable(skew-hw ${cuda_sources} ${CMAKE_CURRENT_BINARY_DIR}/kernel.o)
target_compile_options(skew-hw PRIVATE ${warnings})
target_link_libraries(skew-hw PRIVATE hw_main CUDA::cudart)
set_target_properties(skew-hw PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/libexec/skew
                                         INSTALL_RPATH_USE_LINK_PATH ON)
add_dependencies(skew skew-hw)
install(TARGETS skew-hw RUNTIME DESTINATION libexec/skew)
