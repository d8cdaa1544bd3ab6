# What tests need in a cross build, where only an emulator can run what they build.
set(emulation "${PROJECT_BINARY_DIR}/emulation")
set(executable OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)

# Writes a script that runs the words given, followed by its own arguments.
function(nf_write_launcher name)
  list(JOIN ARGN "' '" words)
  file(WRITE "${CMAKE_CURRENT_BINARY_DIR}/${name}.new" "#!/bin/sh\nexec '${words}' \"$@\"\n")
  configure_file("${CMAKE_CURRENT_BINARY_DIR}/${name}.new" "${CMAKE_CURRENT_BINARY_DIR}/launchers/${name}" COPYONLY)
  file(COPY "${CMAKE_CURRENT_BINARY_DIR}/launchers/${name}" DESTINATION "${emulation}" FILE_PERMISSIONS ${executable})
endfunction()

nf_write_launcher(run ${CMAKE_CROSSCOMPILING_EMULATOR})
nf_write_launcher(normforge ${CMAKE_CROSSCOMPILING_EMULATOR} "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/normforge")
set(tests_program "${emulation}/normforge")

# With this folder first on the PATH, kernels compile for the emulated processor.
nf_write_launcher(cc "${CMAKE_C_COMPILER}")
nf_write_launcher(gcc "${CMAKE_C_COMPILER}")
list(APPEND tests_environment "PATH=${emulation}:$ENV{PATH}")

add_library(test_reexecute OBJECT emulation/reexecute.c)
target_compile_definitions(test_reexecute PRIVATE NF_EMULATOR="${emulation}/run")
set(tests_objects test_reexecute)

set_property(SOURCE jit/compiler.c APPEND PROPERTY COMPILE_DEFINITIONS NF_EMULATED)
