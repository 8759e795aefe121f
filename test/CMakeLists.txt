# test/dialect/builder_test.c becomes the target dialect_builder_test and the program build/test/dialect_builder_test.
# Every other C file here is a helper that any test may call. Tests run from the repository's root.

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test)

file(GLOB_RECURSE helpers CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.c)
set(programs ${helpers})
list(FILTER helpers EXCLUDE REGEX "(_test|_fuzz|mock_cuda)\\.c$")
list(FILTER programs INCLUDE REGEX "_(test|fuzz)\\.c$")
add_archive(test_helpers ${helpers})
target_link_libraries(test_helpers PUBLIC attnc_internals attnc_commands cmocka)

foreach(source IN LISTS programs)
  string(REGEX REPLACE "\\.c$" "" name ${source})
  string(REPLACE "/" "_" name ${name})
  if(name MATCHES "_test$")
    add_executable(${name} ${source})
    add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
    set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77)
  elseif(ATTNC_FUZZ)
    add_executable(${name} ${source})
    target_link_options(${name} PRIVATE -fsanitize=fuzzer)
  else()
    add_library(${name} OBJECT ${source}) # so that it keeps compiling
  endif()
  target_link_libraries(${name} PRIVATE test_helpers)
endforeach()

include(emulator/standalone.cmake)
include(runtime/cuda.cmake)
include(mutants.cmake)

configure_file(lit.site.cfg.py.in lit.site.cfg.py @ONLY)
add_test(NAME lit COMMAND ${LLVM_PREFIX}/bin/lit --succinct --verbose ${CMAKE_CURRENT_BINARY_DIR})

add_test(NAME pytest COMMAND ${ATTNC_PYTHON} -m pytest -ra test WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
set_tests_properties(pytest PROPERTIES ENVIRONMENT_MODIFICATION
  "PYTHONPATH=path_list_prepend:${PROJECT_BINARY_DIR}/python;PATH=path_list_prepend:${PROJECT_BINARY_DIR}/bin")
