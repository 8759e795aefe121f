# A stand-in for the CUDA driver, in a folder of its own so that nothing loads it by accident.
add_library(mock_cuda SHARED runtime/mock_cuda.c)
set_target_properties(mock_cuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/mock)
add_dependencies(runtime_cuda_test mock_cuda)
target_compile_definitions(runtime_cuda_test PRIVATE MOCK_CUDA_LIBRARY="$<TARGET_FILE:mock_cuda>")

# The toolkit that ptxas belongs to, whose header may or may not be installed.
file(REAL_PATH ${ATTNC_PTXAS} ptxas)
cmake_path(SET toolkit NORMALIZE ${ptxas}/../..)
target_include_directories(runtime_cuda_api_test SYSTEM PRIVATE ${toolkit}include)
target_compile_definitions(runtime_cuda_api_test PRIVATE CUDA_STUB_LIBRARY="${toolkit}lib64/stubs/libcuda.so")
