# normforge_add_kernels(target [STATIC | SHARED] SPECS file... [TARGETS name...] [KERNELS name...]
#                       [SHAPES 8192x4096...] [NAME name])
#
# A library of the specs' kernels, made by `normforge build` with the project's C compiler. What
# links it can include NAME.h; NAME is the target's own unless given. The variable NORMFORGE_PROGRAM
# names a normforge that runs on the build machine, in place of the package's.
cmake_policy(PUSH)
cmake_policy(VERSION 3.18...3.25)

function(_normforge_find_program result)
  if(NORMFORGE_PROGRAM)
    set(${result} "${NORMFORGE_PROGRAM}" PARENT_SCOPE)
    return()
  endif()
  if(TARGET normforge::normforge)
    get_target_property(imported normforge::normforge IMPORTED)
    if(imported OR NOT CMAKE_CROSSCOMPILING)
      set(${result} "$<TARGET_FILE:normforge::normforge>" PARENT_SCOPE)
      return()
    endif()
  endif()
  find_program(NORMFORGE_PROGRAM normforge NO_CMAKE_FIND_ROOT_PATH NO_CMAKE_PATH
               DOC "A normforge that runs on the build machine")
  if(NOT NORMFORGE_PROGRAM)
    message(FATAL_ERROR "Set NORMFORGE_PROGRAM to a normforge that runs on this machine")
  endif()
  set(${result} "${NORMFORGE_PROGRAM}" PARENT_SCOPE)
endfunction()

# The compiler, and those of its flags that say what machine it builds for.
function(_normforge_environment result)
  string(REGEX REPLACE " -?-(sysroot|target) +" " --\\1=" flags " ${CMAKE_C_FLAGS}")
  separate_arguments(flags UNIX_COMMAND "${flags}")
  list(FILTER flags INCLUDE REGEX "^(-m|--sysroot=|--target=|--gcc-toolchain=|-fuse-ld=)")
  list(FILTER flags EXCLUDE REGEX "^(-mllvm$|-masm=)")
  # With CC="ccache gcc", this is the compiler itself.
  list(PREPEND flags ${CMAKE_C_COMPILER_ARG1})
  if(CMAKE_SYSROOT)
    list(APPEND flags "--sysroot=${CMAKE_SYSROOT}")
  endif()
  foreach(option TARGET EXTERNAL_TOOLCHAIN)
    if(CMAKE_C_COMPILER_${option} AND CMAKE_C_COMPILE_OPTIONS_${option})
      list(APPEND flags "${CMAKE_C_COMPILE_OPTIONS_${option}}${CMAKE_C_COMPILER_${option}}")
    endif()
  endforeach()
  list(JOIN flags " " flags)
  set(${result} "NORMFORGE_CC=${CMAKE_C_COMPILER}" "NORMFORGE_CFLAGS=${flags}" "NORMFORGE_AR=${CMAKE_AR}"
      PARENT_SCOPE)
endfunction()

function(normforge_add_kernels target)
  cmake_parse_arguments(PARSE_ARGV 1 given "STATIC;SHARED" "NAME" "SPECS;TARGETS;KERNELS;SHAPES")
  if(CMAKE_VERSION VERSION_LESS 3.20)
    message(FATAL_ERROR "normforge_add_kernels needs CMake 3.20 or later")
  elseif(NOT CMAKE_C_COMPILER_LOADED)
    message(FATAL_ERROR "normforge_add_kernels compiles C: add it to the project's LANGUAGES")
  elseif(NOT given_SPECS OR given_UNPARSED_ARGUMENTS OR given_KEYWORDS_MISSING_VALUES
         OR (given_STATIC AND given_SHARED))
    message(FATAL_ERROR "usage: normforge_add_kernels(target [STATIC | SHARED] SPECS file... "
                        "[TARGETS name...] [KERNELS name...] [SHAPES shape...] [NAME name])")
  endif()
  set(name "${given_NAME}")
  if(name STREQUAL "")
    string(MAKE_C_IDENTIFIER "${target}" name)
  endif()
  set(specs "")
  foreach(spec IN LISTS given_SPECS)
    get_filename_component(spec "${spec}" ABSOLUTE)
    list(APPEND specs "${spec}")
  endforeach()
  list(TRANSFORM given_TARGETS PREPEND "--target=")
  list(TRANSFORM given_KERNELS PREPEND "--kernel=")
  list(TRANSFORM given_SHAPES PREPEND "--shape=")
  _normforge_find_program(program)
  _normforge_environment(environment)

  set(folder "${CMAKE_CURRENT_BINARY_DIR}/normforge/${target}")
  set(outputs "${folder}/${name}.h" "${folder}/${name}.o")
  file(MAKE_DIRECTORY "${folder}")
  # For Make, CMake adds each depfile to those before it, and then a file that was removed has the
  # command run for ever. Without this record it starts afresh.
  set(record "${CMAKE_CURRENT_BINARY_DIR}/CMakeFiles/${target}.dir/compiler_depend.internal")
  add_custom_command(
    OUTPUT ${outputs}
    COMMAND "${CMAKE_COMMAND}" -E env ${environment} "${program}" build ${specs} -o "${folder}"
            --name ${name} --depfile "${folder}/${name}.d" --depfile-syntax ninja
            ${given_TARGETS} ${given_KERNELS} ${given_SHAPES}
    COMMAND "${CMAKE_AR}" x lib${name}.a ${name}.o
    COMMAND "${CMAKE_COMMAND}" -E touch ${name}.o
    COMMAND "${CMAKE_COMMAND}" -E rm -f "${record}"
    WORKING_DIRECTORY "${folder}"
    DEPENDS ${specs} "${program}"
    DEPFILE "${folder}/${name}.d"
    COMMENT "Generating the kernels of ${target}"
    VERBATIM)

  set(kind "")
  foreach(asked STATIC SHARED)
    if(given_${asked})
      set(kind ${asked})
    endif()
  endforeach()
  add_library(${target} ${kind} ${outputs})
  set_target_properties(${target} PROPERTIES LINKER_LANGUAGE C PUBLIC_HEADER "${folder}/${name}.h")
  target_include_directories(${target} INTERFACE "$<BUILD_INTERFACE:${folder}>")
  target_link_libraries(${target} PRIVATE m dl pthread)
endfunction()

cmake_policy(POP)
