# In lib/skew/xla: the reader of XLA's dumps, and the libraries that lead XLA to the virtual device.
add_library(skew_xla_reader MODULE reader.c)
set_target_properties(skew_xla_reader PROPERTIES PREFIX "" OUTPUT_NAME reader C_VISIBILITY_PRESET hidden
                                                 LIBRARY_OUTPUT_DIRECTORY ${home}/xla)
target_include_directories(skew_xla_reader PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_options(skew_xla_reader PRIVATE ${warnings})
target_link_options(skew_xla_reader PRIVATE LINKER:--as-needed LINKER:--exclude-libs,ALL)
target_link_libraries(skew_xla_reader PRIVATE libskew PkgConfig::CJSON)
add_dependencies(skew skew_xla_reader)

add_library(skew_xla_library OBJECT library.c)
set_target_properties(skew_xla_library PROPERTIES POSITION_INDEPENDENT_CODE ON)
foreach(file cudart.so.12 cudart.so.13 cublas.so.12 cublas.so.13 cublasLt.so.12 cublasLt.so.13 cudnn.so.9 nccl.so.2)
  string(REGEX MATCH "^([^.]+)(.*)" parts ${file})
  add_library(skew_xla_${file} SHARED $<TARGET_OBJECTS:skew_xla_library>)
  set_target_properties(skew_xla_${file} PROPERTIES OUTPUT_NAME ${CMAKE_MATCH_1} SUFFIX ${CMAKE_MATCH_2}
                        LIBRARY_OUTPUT_DIRECTORY ${home}/xla SKIP_BUILD_RPATH ON LINK_DEPENDS_NO_SHARED ON)
  target_link_options(skew_xla_${file} PRIVATE LINKER:--no-as-needed)
  target_link_libraries(skew_xla_${file} PRIVATE skew_device)
  add_dependencies(skew skew_xla_${file})
endforeach()

add_library(skew_xla_nvml SHARED nvml.c)
set_target_properties(skew_xla_nvml PROPERTIES OUTPUT_NAME nvidia-ml SUFFIX .so.1 LIBRARY_OUTPUT_DIRECTORY ${home}/xla
                      C_VISIBILITY_PRESET hidden SKIP_BUILD_RPATH ON LINK_DEPENDS_NO_SHARED ON)
target_compile_options(skew_xla_nvml PRIVATE ${warnings})
target_include_directories(skew_xla_nvml PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(skew_xla_nvml PRIVATE skew_device)
add_dependencies(skew skew_xla_nvml)
