# cpack runs this on the staged files, to put them as Debian expects and to find the packages that they need.
set(usr ${CPACK_TEMPORARY_DIRECTORY}/usr)
file(RENAME ${usr}/share/zsh/site-functions ${usr}/share/zsh/vendor-completions)
file(RENAME ${usr}/share/doc/skew/LICENSE ${usr}/share/doc/skew/copyright)
file(CREATE_LINK copyright ${usr}/share/doc/skew/LICENSE SYMBOLIC)
execute_process(COMMAND gzip -9n ${usr}/share/man/man1/skew.1 COMMAND_ERROR_IS_FATAL ANY)

# cpack's own search would take in libexec/skew/skew-hw, and so make every user install CUDA.
find_program(shlibdeps dpkg-shlibdeps)
if(NOT shlibdeps)
  message(FATAL_ERROR "The package's dependencies come from dpkg-shlibdeps; install dpkg-dev")
endif()
file(GLOB binaries ${usr}/bin/* ${usr}/lib/skew/*.so*)
execute_process(COMMAND strip --strip-unneeded ${binaries} COMMAND_ERROR_IS_FATAL ANY)
file(WRITE ${CPACK_TOPLEVEL_DIRECTORY}/debian/control "")
execute_process(COMMAND ${shlibdeps} -O --warnings=0 ${binaries}
                WORKING_DIRECTORY ${CPACK_TOPLEVEL_DIRECTORY}
                OUTPUT_VARIABLE found OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_VARIABLE why RESULT_VARIABLE failed)
if(failed)
  message(FATAL_ERROR "Each library that skew links must come from a Debian package: ${why}")
endif()
string(REPLACE "shlibs:Depends=" "" CPACK_DEBIAN_PACKAGE_DEPENDS "${found}")
