cmake_minimum_required(VERSION 3.18)
file(STRINGS runtime/include/normforge/normforge.h version REGEX "^#define NF_VERSION ")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version}")
project(normforge VERSION ${version} LANGUAGES C)

option(NF_WERROR "Treat warnings as errors" OFF)
option(NF_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(NF_FUZZ "Build the fuzzers in place of the tests, with Clang and the sanitizers" OFF)
option(NF_BUNDLE "Build for ./dev gpu-bundle: programs find libraries and files in the bundle" OFF)
option(NF_PYTHON "Build the Python extension" OFF)
option(NF_WHEEL "Build what a wheel holds, and no more; pyproject.toml sets it" OFF)

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib")

add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wpedantic -Wshadow -Wstrict-prototypes
                    -Wno-missing-field-initializers -ffp-contract=off)
if(NF_WERROR)
  add_compile_options(-Werror)
endif()
if(NF_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link)
endif()
if(NF_SANITIZE OR NF_FUZZ)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=address,undefined)
endif()
if(NF_BUNDLE)
  # DT_RPATH, unlike DT_RUNPATH, also serves the libraries' own dependencies.
  set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)
  set(CMAKE_INSTALL_RPATH "$ORIGIN/../lib")
  add_link_options(LINKER:--disable-new-dtags)
endif()
include_directories("${PROJECT_SOURCE_DIR}")

include(cmake/dependencies.cmake)

# A library of the C files under some folders.
function(nf_add_library name)
  list(TRANSFORM ARGN APPEND "/*.c" OUTPUT_VARIABLE patterns)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${patterns})
  add_library(${name} STATIC ${sources})
  target_include_directories(${name} PUBLIC "${PROJECT_SOURCE_DIR}/runtime/include")
endfunction()

# Writes TABLE.c, which holds the text of some files: see cmake/embed.cmake.
function(nf_embed table files fingerprinted)
  add_custom_command(
    OUTPUT ${table}.c
    COMMAND "${CMAKE_COMMAND}" -DOUTPUT=${table}.c -DTABLE=${table} "-DFILES=${files}"
            "-DSOURCES=${fingerprinted}" -P "${PROJECT_SOURCE_DIR}/cmake/embed.cmake"
    DEPENDS ${files} ${fingerprinted} cmake/embed.cmake
    VERBATIM)
endfunction()

# What only `normforge build` needs is embedded apart, and stays out of the fingerprint.
file(GLOB library_files CONFIGURE_DEPENDS templates/library/*.in runtime/os/*.[ch]
     runtime/cuda/*.[ch] runtime/core/*.[ch] runtime/include/normforge/*.h)
nf_embed(nf_library_files "${library_files}" "")

file(GLOB_RECURSE embedded CONFIGURE_DEPENDS generator/*.lua templates/*.in templates/*.h)
list(REMOVE_ITEM embedded ${library_files})
foreach(header abi.h fields.h types.h)
  list(APPEND embedded "${PROJECT_SOURCE_DIR}/runtime/include/normforge/${header}")
endforeach()
file(GLOB_RECURSE fingerprinted CONFIGURE_DEPENDS generator/*.c generator/*.h runtime/select/selector.c)
nf_embed(nf_embedded_files "${embedded}" "${fingerprinted}")

nf_add_library(normforge_generator generator)
target_sources(normforge_generator PRIVATE nf_embedded_files.c)
target_link_libraries(normforge_generator PRIVATE normforge_core PkgConfig::LUA m ${CMAKE_DL_LIBS})

nf_add_library(normforge_core runtime/os runtime/cuda runtime/core runtime/pack)
target_link_libraries(normforge_core PRIVATE PkgConfig::SQLITE PkgConfig::XXHASH Threads::Threads ${CMAKE_DL_LIBS})

nf_add_library(normforge_jit runtime/compile runtime/tune runtime/jit runtime/aot runtime/select)
target_sources(normforge_jit PRIVATE nf_library_files.c)
target_link_libraries(normforge_jit PUBLIC normforge_core normforge_generator
                      PRIVATE PkgConfig::LUA PkgConfig::XXHASH Threads::Threads m)

nf_add_library(normforge_openmp runtime/openmp)
target_link_libraries(normforge_openmp PUBLIC OpenMP::OpenMP_C PRIVATE Threads::Threads)

file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.c)
add_executable(normforge ${cli_sources})
target_link_libraries(normforge PRIVATE normforge_jit normforge_openmp m)

if(NF_PYTHON OR NF_WHEEL)
  add_subdirectory(python)
endif()
include(cmake/install.cmake)
if(NF_WHEEL)
  return()
endif()

# A project that takes this one through add_subdirectory gets what find_package would give it.
foreach(part core jit openmp)
  add_library(normforge::${part} ALIAS normforge_${part})
endforeach()
add_executable(normforge::normforge ALIAS normforge)
include(cmake/normforge-kernels.cmake)

pkg_check_modules(CRITERION IMPORTED_TARGET criterion)
option(NF_TESTS "Build the tests, which need Criterion" ${CRITERION_FOUND})
if(NF_TESTS OR NF_FUZZ)
  enable_testing()
  add_subdirectory(tests)
endif()

add_subdirectory(bench)
