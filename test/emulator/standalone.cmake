# The conformance test with LLVM linked in, to be copied to a machine that has a GPU and no LLVM.
add_executable(conformance EXCLUDE_FROM_ALL emulator/conformance_test.c)
target_include_directories(conformance SYSTEM PRIVATE ${LLVM_INCLUDE_DIR})
target_link_libraries(conformance PRIVATE $<TARGET_FILE:test_helpers> ${folders} attnc_runtime_static llvm_static
                      jansson xxhash m)
target_link_options(conformance PRIVATE LINKER:--strip-all)
add_dependencies(conformance test_helpers)
