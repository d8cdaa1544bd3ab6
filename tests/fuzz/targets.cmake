# The libFuzzer targets. Without NF_FUZZ their files are only compiled, so that they stay checked.
if(NOT NF_FUZZ)
  file(GLOB fuzz_sources CONFIGURE_DEPENDS fuzz/*.c)
  add_library(fuzz_sources OBJECT ${fuzz_sources})
  target_compile_definitions(fuzz_sources PRIVATE NF_SOURCE_DIR="" NF_DICTIONARY="")
  target_link_libraries(fuzz_sources PRIVATE normforge_core PkgConfig::SQLITE PkgConfig::XXHASH)
  return()
endif()

add_custom_target(fuzzers)

# WRAPS lists the functions that the target replaces.
function(nf_add_fuzzer name)
  cmake_parse_arguments(PARSE_ARGV 1 given "" "" "SOURCES;WRAPS")
  add_executable(fuzz_${name} fuzz/${name}.c fuzz/tally.c ${given_SOURCES})
  target_compile_definitions(fuzz_${name} PRIVATE NF_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
                             NF_DICTIONARY="${CMAKE_CURRENT_SOURCE_DIR}/fuzz/${name}.dict")
  target_link_libraries(fuzz_${name} PRIVATE normforge_jit PkgConfig::SQLITE PkgConfig::XXHASH)
  list(TRANSFORM given_WRAPS PREPEND LINKER:--wrap=)
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer ${given_WRAPS})
  add_dependencies(fuzzers fuzz_${name})
endfunction()

set(text_sources fuzz/generate.c fuzz/words.c)
nf_add_fuzzer(spec SOURCES ${text_sources} WRAPS nf_allocate)
nf_add_fuzzer(import_c SOURCES ${text_sources} WRAPS nf_allocate)
nf_add_fuzzer(records SOURCES ${text_sources} WRAPS nf_allocate)
nf_add_fuzzer(pack SOURCES fuzz/pack_edits.c WRAPS dlopen dlerror nf_temporary_root nf_gpu_describe nf_gpu_load_resident)
