# What avx512.sh runs on a processor without AVX-512. Only the target `simde` builds it.
set(emulation "${PROJECT_BINARY_DIR}/emulation")
set(sources "${CMAKE_CURRENT_LIST_DIR}")

foreach(suite kernels property)
  target_sources(test_${suite} PRIVATE emulation/features.c)
  target_link_options(test_${suite} PRIVATE LINKER:--wrap=nf_host_features)
endforeach()

# A new copy of the compiler has a new time, so the cache forgets what the old headers made.
add_custom_command(
  OUTPUT "${emulation}/simde-cc.sh"
  COMMAND "${CMAKE_COMMAND}" -E make_directory "${emulation}"
  COMMAND "${CMAKE_COMMAND}" -E copy simde.h intrinsics.h simde-cc.sh "${emulation}"
  COMMAND "${CMAKE_COMMAND}" -E touch "${emulation}/simde-cc.sh"
  # Clang takes this for simde.h. It needs the flags of runtime/compile/compiler.c and simde-cc.sh.
  COMMAND clang -std=c11 -O1 -ffp-contract=off -fno-math-errno -fPIC ${avx2_flags} -w
          -xc-header "${emulation}/simde.h" -o "${emulation}/simde.h.pch"
  DEPENDS "${sources}/simde.h" "${sources}/intrinsics.h" "${sources}/simde-cc.sh"
  WORKING_DIRECTORY "${sources}" VERBATIM)
add_custom_target(simde DEPENDS "${emulation}/simde-cc.sh")

function(nf_add_simde_primitives target)
  file(GLOB files CONFIGURE_DEPENDS primitives/*.c)
  set(name test_primitives_${target}_simde)
  add_executable(${name} EXCLUDE_FROM_ALL ${files})
  set_target_properties(${name} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  target_include_directories(${name} PRIVATE "${PROJECT_SOURCE_DIR}/templates/cpu/include"
                             "${PROJECT_SOURCE_DIR}/runtime/include")
  target_compile_definitions(${name} PRIVATE NF_ISA_HEADER="nf_avx512.h" ${ARGN})
  # Without AVX-512, GCC 12 passes a 64-byte vector at an alignment that the callee does not expect.
  target_compile_options(${name} PRIVATE -O1 -g0 ${avx2_flags} -Wno-psabi -Wa,-muse-unaligned-vector-move
                         "-include${sources}/simde.h" "-include${sources}/intrinsics.h")
  target_link_libraries(${name} PRIVATE PkgConfig::CRITERION m)
  add_dependencies(simde ${name})
endfunction()

nf_add_simde_primitives(avx512)
nf_add_simde_primitives(avx512_bf16 NF_EMULATE_BF16)
