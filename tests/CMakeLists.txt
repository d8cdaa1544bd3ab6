include(fuzz/targets.cmake)
if(NF_FUZZ)
  return()
endif()

set(NF_TEST_CACHE "${PROJECT_BINARY_DIR}/test-cache" CACHE PATH "Where tests keep the kernels they compile")

# A bundle's tests run from its top folder.
if(NF_BUNDLE)
  set(tests_root ".")
  set(standin_file "standin/libcuda.so.1")
else()
  set(tests_root "${PROJECT_SOURCE_DIR}")
  set(standin_file "$<TARGET_FILE:standin>")
endif()

set(tests_program "$<TARGET_FILE:normforge>")
# Tests run side by side, so a thread that spins takes time from another.
set(tests_environment "NORMFORGE_CACHE=${NF_TEST_CACHE}" OMP_WAIT_POLICY=passive)
if(CMAKE_CROSSCOMPILING_EMULATOR)
  include(emulation/cross.cmake)
endif()

include(seldom.cmake)

function(nf_add_run name suite pattern)
  add_test(NAME ${name} COMMAND test_${suite} --tap=${name}.tap --filter "${pattern}")
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "${tests_environment}" TIMEOUT 1800)
endfunction()

# A Criterion program of the C files in one folder, linked with the libraries that follow. CTest
# leaves out the tests that match NAME_elsewhere.
function(nf_add_suite name folder)
  file(GLOB sources CONFIGURE_DEPENDS "${folder}/*.c")
  if(NOT sources)
    return()
  endif()
  add_executable(test_${name} ${sources})
  target_compile_definitions(test_${name} PRIVATE NF_SOURCE_DIR="${tests_root}"
                             NF_PROGRAM="${tests_program}")
  target_link_libraries(test_${name} PRIVATE ${ARGN} ${tests_objects} PkgConfig::CRITERION m)
  if(NOT ${name}_seldom)
    nf_add_run(${name} ${name} "*")
    return()
  endif()
  list(JOIN ${name}_seldom "|" seldom)
  string(JOIN "|" left_out "${seldom}" ${${name}_elsewhere})
  nf_add_run(${name} ${name} "!(${left_out})")
  nf_add_run(${name}_full ${name} "@(${seldom})")
  set_tests_properties(${name}_full PROPERTIES LABELS full)
endfunction()

function(nf_add_primitives_suite target header)
  nf_add_suite(primitives_${target} primitives)
  target_include_directories(test_primitives_${target} PRIVATE "${PROJECT_SOURCE_DIR}/templates/cpu/include"
                             "${PROJECT_SOURCE_DIR}/runtime/include")
  target_compile_definitions(test_primitives_${target} PRIVATE NF_ISA_HEADER="${header}")
  target_compile_options(test_primitives_${target} PRIVATE ${ARGN})
endfunction()

nf_add_primitives_suite(scalar nf_scalar.h)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2_flags -mavx2 -mfma -mf16c)
  set(avx512_flags -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  nf_add_primitives_suite(avx2 nf_avx2.h ${avx2_flags})
  nf_add_primitives_suite(avx2_paired nf_avx2.h ${avx2_flags} -DNF_PAIRED_LANES)
  nf_add_primitives_suite(avx512 nf_avx512.h ${avx512_flags})
  nf_add_primitives_suite(avx512_bf16 nf_avx512.h ${avx512_flags} -mavx512bf16)
  # The same files again would only slow clang-tidy down.
  set_target_properties(test_primitives_avx2_paired test_primitives_avx512 test_primitives_avx512_bf16
                        PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  nf_add_primitives_suite(neon nf_neon.h)
endif()

add_library(test_support STATIC support/gpu.c)
add_dependencies(test_support standin)
target_compile_definitions(test_support PRIVATE NF_STANDIN="${standin_file}")
target_link_libraries(test_support PUBLIC normforge_jit PkgConfig::CRITERION)

add_library(test_census STATIC support/census.c)
target_link_libraries(test_census PUBLIC normforge_jit)

nf_add_suite(generator generator normforge_jit)
nf_add_suite(core core normforge_jit normforge_openmp Threads::Threads)
nf_add_suite(jit jit normforge_jit normforge_openmp Threads::Threads)
# avx512_bf16 differs from avx512 in one conversion, which emulation/avx512.sh tests.
set(kernels_elsewhere "*_avx512_bf16")
nf_add_suite(kernels kernels test_support normforge_openmp Threads::Threads)
nf_add_suite(property property test_support normforge_openmp)
nf_add_suite(select select test_support normforge_openmp)
nf_add_suite(cli cli test_support)
nf_add_suite(tune tune test_support normforge_openmp Threads::Threads)
nf_add_suite(cuda cuda test_support test_census Threads::Threads)

if(avx512_flags)
  include(emulation/simde.cmake)
endif()

include(faults/tests.cmake)
include(pack/tests.cmake OPTIONAL)
include(library/tests.cmake OPTIONAL)
include(promises/tests.cmake)
include(stages/tests.cmake)

add_test(NAME generated COMMAND "${CMAKE_COMMAND}" "-DPROGRAM=${tests_program}" -DSCRATCH=regenerated
         -P "${PROJECT_SOURCE_DIR}/cmake/generated.cmake")

# import_c/libclang.h declares libclang's interface itself, and is held against the real headers.
file(GLOB llvm_folders /usr/lib/llvm-1[7-9]/include /usr/lib/llvm-[2-9][0-9]/include)
find_path(NF_CLANG_C_INCLUDE clang-c/Index.h PATHS ${llvm_folders} NO_DEFAULT_PATH)
if(NF_CLANG_C_INCLUDE)
  target_compile_definitions(test_generator PRIVATE NF_HAVE_CLANG_C)
  target_include_directories(test_generator SYSTEM PRIVATE "${NF_CLANG_C_INCLUDE}")
endif()

# The stand-in for the CUDA driver. It runs whole kernels, so every build optimises it, for this
# processor if it stays here, and none sanitizes it.
file(GLOB standin_sources CONFIGURE_DEPENDS standin/*.c)
add_library(standin MODULE ${standin_sources})
set_target_properties(standin PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1 C_VISIBILITY_PRESET hidden
                      LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/standin")
target_include_directories(standin PRIVATE "${PROJECT_SOURCE_DIR}/runtime/include")
target_compile_options(standin PRIVATE -O3 -frounding-math -fno-math-errno -fno-sanitize=all)
if(CMAKE_C_COMPILER_ID STREQUAL GNU AND NOT CMAKE_CROSSCOMPILING AND NOT NF_BUNDLE)
  target_compile_options(standin PRIVATE -march=native -flto)
  target_link_options(standin PRIVATE -flto=auto -fno-sanitize=all)
endif()
target_link_libraries(standin PRIVATE Threads::Threads m)

nf_add_suite(standin_faults standin_faults normforge_core Threads::Threads)
add_dependencies(test_standin_faults standin)
target_compile_definitions(test_standin_faults PRIVATE NF_STANDIN="$<TARGET_FILE:standin>")
find_path(NF_CUDA_INCLUDE cuda.h HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda
          PATH_SUFFIXES include DOC "The folder of cuda.h, to check our declarations against")
if(NF_CUDA_INCLUDE)
  target_compile_definitions(test_standin_faults PRIVATE NF_HAVE_CUDA_H)
  target_include_directories(test_standin_faults SYSTEM PRIVATE "${NF_CUDA_INCLUDE}")
endif()

find_path(NF_NVRTC_INCLUDE nvrtc.h HINTS ENV CUDA_HOME ENV CUDA_PATH
          PATHS /usr/local/cuda "${PROJECT_SOURCE_DIR}/build/nvrtc/nvidia/cu13"
          PATH_SUFFIXES include DOC "The folder of nvrtc.h, to check our declarations against")
if(NF_NVRTC_INCLUDE)
  target_compile_definitions(test_cuda PRIVATE NF_HAVE_NVRTC_H)
  target_include_directories(test_cuda SYSTEM PRIVATE "${NF_NVRTC_INCLUDE}")
endif()
