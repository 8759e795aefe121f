# build/python/attnc is the package, ready to import.

set(Python_EXECUTABLE ${ATTNC_PYTHON} CACHE FILEPATH "The Python whose headers build the extension")
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)

set(package ${PROJECT_BINARY_DIR}/python/attnc)

file(GLOB sources CONFIGURE_DEPENDS native/*.c)
add_library(attnc_python MODULE ${sources})
target_compile_definitions(attnc_python PRIVATE Py_LIMITED_API=0x030A0000)
target_link_libraries(attnc_python PRIVATE Python::Module attnc_compiler ${CMAKE_DL_LIBS})
set_target_properties(attnc_python PROPERTIES PREFIX "" OUTPUT_NAME _native SUFFIX .abi3.so
                      C_VISIBILITY_PRESET hidden LIBRARY_OUTPUT_DIRECTORY ${package})

file(GLOB_RECURSE modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/attnc attnc/*.py attnc/*.pyi
     attnc/py.typed)
set(copies)
foreach(module IN LISTS modules)
  set(source ${CMAKE_CURRENT_SOURCE_DIR}/attnc/${module})
  add_custom_command(OUTPUT ${package}/${module} DEPENDS ${source} COMMENT "Copying attnc/${module}"
                     COMMAND ${CMAKE_COMMAND} -E copy ${source} ${package}/${module})
  list(APPEND copies ${package}/${module})
endforeach()
add_custom_target(python_package ALL DEPENDS ${copies} attnc_python)

if(SKBUILD)
  set(carried attnc_python attnc attnc_compiler attnc_runtime)
  set_target_properties(${carried} PROPERTIES INSTALL_RPATH $ORIGIN)
  install(TARGETS ${carried} DESTINATION attnc COMPONENT python)
endif()
