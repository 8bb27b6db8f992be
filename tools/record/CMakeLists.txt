# `skew record`: the command's own code, and in lib/skew the virtual device, kernel analysis and the Python package.
add_subdirectory(kernel)

file(GLOB command_sources CONFIGURE_DEPENDS command/*.c)
target_sources(skew PRIVATE ${command_sources})
set_property(TARGET skew APPEND PROPERTY LINK_LIBRARIES skew_kernel PkgConfig::CJSON)

set(home ${PROJECT_BINARY_DIR}/lib/skew)

# The device has the driver's name, so that whatever opens the driver gets it, even beside a real one.
file(GLOB device_sources CONFIGURE_DEPENDS device/*.c)
add_library(skew_device SHARED ${device_sources})
set_target_properties(skew_device PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1 LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/device/exports.map)
target_include_directories(skew_device PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_definitions(skew_device PRIVATE _GNU_SOURCE)
target_link_options(skew_device PRIVATE LINKER:-Bsymbolic LINKER:-z,nodelete
                    LINKER:--version-script,${CMAKE_CURRENT_SOURCE_DIR}/device/exports.map)
target_link_libraries(skew_device PRIVATE ${CMAKE_DL_LIBS} pthread)

add_library(skew_analyser MODULE analyser.c)
target_link_libraries(skew_analyser PRIVATE skew_kernel)

foreach(target skew_device skew_analyser)
  set_target_properties(${target} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${home} C_VISIBILITY_PRESET hidden)
  target_compile_options(${target} PRIVATE ${warnings})
endforeach()

# A program that has no CUDA libraries to find finds the device under their names.
file(MAKE_DIRECTORY ${home})
foreach(name libcuda.so libcudart.so.12 libcudart.so.13 libnccl.so.2)
  file(CREATE_LINK libcuda.so.1 ${home}/${name} SYMBOLIC)
endforeach()

file(GLOB_RECURSE python_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} python/*.py python/py.typed)
foreach(source ${python_sources})
  configure_file(${source} ${home}/${source} COPYONLY)
endforeach()

add_subdirectory(xla)

add_dependencies(skew skew_device skew_analyser)
install(DIRECTORY ${home} DESTINATION lib USE_SOURCE_PERMISSIONS PATTERN __pycache__ EXCLUDE)
install(FILES skew_record.h DESTINATION include)

if(TARGET record_test)
  add_subdirectory(${PROJECT_SOURCE_DIR}/tests/programs ${PROJECT_BINARY_DIR}/tests/programs)
endif()
