# find_package(attnc) gives attnc::runtime, attnc::runtime_static, attnc::compiler, the program attnc::attnc, and:
#
#   attnc_embed_bundle(<target> NAME <name> SOURCES <file>... [ARCHS <arch>...] [TUNED <file>] [OPTIONS <word>...])
#
# It compiles descriptions or a config.json into <target>, whose sources can then include "<name>.h" for the array
# <name> and its <name>_size. ARCHS is sm_90a by default, and OPTIONS go to `attnc compile`.

include("${CMAKE_CURRENT_LIST_DIR}/attnc-targets.cmake")

function(attnc_embed_bundle target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "NAME;TUNED" "SOURCES;ARCHS;OPTIONS")
  if(arg_UNPARSED_ARGUMENTS OR NOT arg_SOURCES OR NOT arg_NAME MATCHES "^[A-Za-z_][A-Za-z0-9_]*$")
    message(FATAL_ERROR "attnc_embed_bundle takes a target, NAME with a C identifier, and SOURCES")
  endif()
  if(NOT arg_ARCHS)
    set(arg_ARCHS sm_90a)
  endif()
  list(TRANSFORM arg_ARCHS PREPEND --arch=)
  if(arg_TUNED)
    list(APPEND arg_OPTIONS --tuned "${arg_TUNED}")
  endif()
  set(inputs)
  foreach(input IN LISTS arg_SOURCES arg_TUNED)
    get_filename_component(input "${input}" ABSOLUTE)
    list(APPEND inputs "${input}")
  endforeach()

  set(folder "${CMAKE_CURRENT_BINARY_DIR}/attnc_bundles/${target}")
  set(bundle "${folder}/${arg_NAME}.attnb")
  add_custom_command(OUTPUT "${bundle}" DEPENDS ${inputs} attnc::attnc "$<TARGET_FILE:attnc::compiler>"
                     COMMAND attnc::attnc compile ${arg_SOURCES} ${arg_ARCHS} ${arg_OPTIONS} -o "${bundle}"
                     WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}" VERBATIM
                     COMMENT "Compiling the attention bundle ${arg_NAME}")

  file(CONFIGURE OUTPUT "${folder}/${arg_NAME}.h" @ONLY CONTENT [=[
#pragma once

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif
extern const unsigned char @arg_NAME@[];
extern const size_t @arg_NAME@_size;
#ifdef __cplusplus
}
#endif
]=])
  if(CMAKE_C_COMPILER_LOADED)
    set(source "${folder}/${arg_NAME}.c")
  else()
    set(source "${folder}/${arg_NAME}.cpp")
  endif()
  file(CONFIGURE OUTPUT "${source}" @ONLY CONTENT [=[
__asm__(".pushsection .rodata\n"
        ".globl @arg_NAME@, @arg_NAME@_size\n"
        ".hidden @arg_NAME@, @arg_NAME@_size\n"
        ".balign 16\n"
        "@arg_NAME@: .incbin \"@bundle@\"\n"
        "1: .balign 8\n"
        "@arg_NAME@_size: .quad 1b - @arg_NAME@\n"
        ".popsection");
]=])
  set_source_files_properties("${source}" PROPERTIES OBJECT_DEPENDS "${bundle}")
  target_sources(${target} PRIVATE "${source}" "${bundle}")
  target_include_directories(${target} PRIVATE "${folder}")
endfunction()
