# What `cmake --install` gives. The wheel has rules of its own, in python/.

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(attnc PROPERTIES INSTALL_RPATH $ORIGIN/${bin_to_lib})
set_target_properties(attn-opt PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
set_target_properties(attnc_compiler PROPERTIES INSTALL_RPATH $ORIGIN EXPORT_NAME compiler)
set_target_properties(attnc_runtime PROPERTIES EXPORT_NAME runtime)
set_target_properties(attnc_runtime_static PROPERTIES EXPORT_NAME runtime_static)

install(TARGETS attnc attnc_runtime attnc_runtime_static attnc_compiler EXPORT attnc
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS attn-opt)
install(FILES runtime/include/attnc.h compiler/include/attnc_compiler.h TYPE INCLUDE)

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/attnc)
install(EXPORT attnc NAMESPACE attnc:: FILE attnc-targets.cmake DESTINATION ${package})
write_basic_package_version_file(generated/attnc-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/attnc-config.cmake ${PROJECT_BINARY_DIR}/generated/attnc-config-version.cmake
        DESTINATION ${package})

# Relative paths let the installed tree move.
file(RELATIVE_PATH lib_to_include ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/attnc.pc.in generated/attnc.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/generated/attnc.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
