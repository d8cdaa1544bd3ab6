# normforge._core, for every Python from 3.10 on. It exports its entry point and nothing else.
file(GLOB extension_sources CONFIGURE_DEPENDS extension/*.c)
add_library(normforge_extension MODULE ${extension_sources})
set_target_properties(normforge_extension PROPERTIES OUTPUT_NAME _core PREFIX "" SUFFIX .abi3.so
                      C_VISIBILITY_PRESET hidden)
target_compile_definitions(normforge_extension PRIVATE Py_LIMITED_API=0x030A0000)
# Python's tables hold functions as void pointers.
target_compile_options(normforge_extension PRIVATE -Wno-pedantic)
# A small call is mostly calls into the interpreter.
target_compile_options(normforge_extension PRIVATE -fno-plt)
target_link_libraries(normforge_extension PRIVATE normforge_jit Python::Module Threads::Threads
                      ${CMAKE_DL_LIBS})
target_link_options(normforge_extension PRIVATE LINKER:--exclude-libs,ALL)

if(NOT NF_WHEEL)
  # For PYTHONPATH=python. A running process keeps the file that it has mapped.
  set(in_place "${CMAKE_CURRENT_SOURCE_DIR}/normforge/_core.abi3.so")
  add_custom_target(
    normforge_python
    COMMAND "${CMAKE_COMMAND}" -E rm -f "${in_place}"
    COMMAND "${CMAKE_COMMAND}" -E copy "$<TARGET_FILE:normforge_extension>" "${in_place}"
    VERBATIM)
  # So that torch.compile finds the backend there too.
  file(STRINGS "${PROJECT_SOURCE_DIR}/pyproject.toml" backend REGEX "_backend:")
  string(REPLACE "\"" "" backend "${backend}")
  set(metadata "${CMAKE_CURRENT_SOURCE_DIR}/normforge.egg-info")
  file(WRITE "${metadata}/PKG-INFO" "Name: normforge\nVersion: ${PROJECT_VERSION}\n")
  file(WRITE "${metadata}/entry_points.txt" "[torch_dynamo_backends]\n${backend}\n")
  return()
endif()

# ---- The rest of a wheel

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(targets avx512 avx2 scalar)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  set(targets neon)
else()
  set(targets scalar)
endif()
set(NF_PREBUILT_TARGETS "${targets}" CACHE STRING "The targets of the wheel's prebuilt kernels")
list(TRANSFORM NF_PREBUILT_TARGETS PREPEND --target= OUTPUT_VARIABLE target_options)

# A cache of its own keeps the builder's tuning records out of the pack.
add_custom_command(
  OUTPUT prebuilt.nfpack
  COMMAND "${CMAKE_COMMAND}" -E env --unset=NORMFORGE_JIT --unset=NORMFORGE_PACK
          "NORMFORGE_CC=${CMAKE_C_COMPILER}" "NORMFORGE_CACHE=${CMAKE_CURRENT_BINARY_DIR}/cache"
          "$<TARGET_FILE:normforge>" pack export "${CMAKE_CURRENT_SOURCE_DIR}/prebuilt.lua"
          ${target_options} -o prebuilt.nfpack
  DEPENDS normforge prebuilt.lua
  COMMENT "Compiling the prebuilt kernels"
  VERBATIM)
add_custom_target(normforge_prebuilt ALL DEPENDS prebuilt.nfpack)

install(TARGETS normforge_extension DESTINATION . COMPONENT wheel)
install(FILES "${CMAKE_CURRENT_BINARY_DIR}/prebuilt.nfpack" DESTINATION . COMPONENT wheel)
