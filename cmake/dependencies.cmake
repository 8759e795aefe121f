# Finds LLVM, MLIR, ptxas and the small libraries. tools/setup.sh installs them.

find_program(LLVM_CONFIG llvm-config-22 REQUIRED)
execute_process(COMMAND ${LLVM_CONFIG} --prefix OUTPUT_VARIABLE LLVM_PREFIX OUTPUT_STRIP_TRAILING_WHITESPACE
                COMMAND_ERROR_IS_FATAL ANY)
set(LLVM_INCLUDE_DIR ${LLVM_PREFIX}/include)

# MLIR's own CMake package needs a C++ project and links the shared LLVM. The linker takes from these
# archives only what is called.
file(GLOB mlir_c_api ${LLVM_PREFIX}/lib/libMLIRCAPI*.a)
file(GLOB llvm_archives ${LLVM_PREFIX}/lib/libMLIR*.a ${LLVM_PREFIX}/lib/libLLVM*.a)
add_library(llvm_static INTERFACE)
target_link_libraries(llvm_static INTERFACE ${llvm_archives} stdc++ z zstd)
add_library(llvm_shared INTERFACE)
target_link_libraries(llvm_shared INTERFACE ${mlir_c_api} ${LLVM_PREFIX}/lib/libMLIR.so
                      ${LLVM_PREFIX}/lib/libLLVM.so stdc++)

set(THIRD_PARTY_ARCHIVES ${llvm_archives})
foreach(name jansson xxhash)
  find_library(${name}_ARCHIVE lib${name}.a REQUIRED)
  add_library(${name} INTERFACE)
  target_link_libraries(${name} INTERFACE ${${name}_ARCHIVE})
  list(APPEND THIRD_PARTY_ARCHIVES ${${name}_ARCHIVE})
endforeach()
list(TRANSFORM THIRD_PARTY_ARCHIVES REPLACE ".*/" "")
list(JOIN THIRD_PARTY_ARCHIVES ":" THIRD_PARTY_ARCHIVES)

set(ATTNC_VENV ${PROJECT_SOURCE_DIR}/build/venv)
file(GLOB packaged_cuda ${ATTNC_VENV}/lib/python3*/site-packages/nvidia/cu*/bin)
find_program(ATTNC_PTXAS ptxas HINTS ENV CUDA_HOME PATH_SUFFIXES bin PATHS /usr/local/cuda ${packaged_cuda} REQUIRED)
find_program(ATTNC_PYTHON python3 HINTS ${ATTNC_VENV}/bin NO_CACHE REQUIRED)
