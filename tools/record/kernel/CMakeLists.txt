# What a CUDA kernel touches. It goes into preloaded libraries, so it has its own copy of what it needs from sim/base.
file(GLOB kernel_sources CONFIGURE_DEPENDS *.c)
foreach(name error input json text unzip)
  list(APPEND kernel_sources ${PROJECT_SOURCE_DIR}/sim/base/${name}.c)
endforeach()
add_library(skew_kernel STATIC ${kernel_sources})
set_target_properties(skew_kernel PROPERTIES POSITION_INDEPENDENT_CODE ON C_VISIBILITY_PRESET hidden)
target_compile_options(skew_kernel PRIVATE ${warnings})
target_include_directories(skew_kernel PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(skew_kernel PRIVATE PkgConfig::GLIB PkgConfig::CJSON PkgConfig::ZLIB ${CMAKE_DL_LIBS} m)

if(TARGET kernel_analysis_test)
  target_link_libraries(kernel_analysis_test PRIVATE skew_kernel)
endif()
