# normforge._core, for every Python from 3.10 on. It exports its entry point and nothing else.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)

file(GLOB extension_sources CONFIGURE_DEPENDS extension/*.c)
add_library(normforge_python MODULE ${extension_sources})
set_target_properties(normforge_python PROPERTIES OUTPUT_NAME _core PREFIX "" SUFFIX .abi3.so
                      C_VISIBILITY_PRESET hidden)
target_compile_definitions(normforge_python PRIVATE Py_LIMITED_API=0x030A0000)
# Python's tables hold functions as void pointers.
target_compile_options(normforge_python PRIVATE -Wno-pedantic)
target_link_libraries(normforge_python PRIVATE normforge_jit Python::Module Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(normforge_python PRIVATE LINKER:--exclude-libs,ALL)
