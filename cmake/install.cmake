# The program and its data, and the .deb. Nothing that is installed names its prefix, so the prefix may move. No other
# project's library is installed: SimGrid in particular is LGPL, and stays the system's.

# A library outside the loader's folders is found where the build found it.
set_target_properties(skew PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS skew)
install(DIRECTORY traces schemas examples DESTINATION ${CMAKE_INSTALL_DATADIR}/skew)
install(DIRECTORY tests/data/xla/jax-0.10.2/cm_unrolled/ DESTINATION ${CMAKE_INSTALL_DATADIR}/skew/traces/xla-19555-dump)
install(FILES README.md LICENSE TYPE DOC)
install(DIRECTORY docs TYPE DOC)

set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_PACKAGE_CONTACT "The skew maintainers" CACHE STRING "The .deb's maintainer, as NAME <ADDRESS>")
set(CPACK_PACKAGE_DESCRIPTION
    "Checks the traces of multi-GPU programs for races, lifetime faults, deadlocks
and mismatched collectives, and simulates them on modelled GPUs and links. It
needs no GPU. This package has the program, the recorder and the C library.")
set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_LIST_DIR}/debian.cmake)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION devel)

# Only the library's users need these.
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "pkg-config, libglib2.0-dev, libcjson-dev, libsimgrid-dev, zlib1g-dev")
include(CPack)
