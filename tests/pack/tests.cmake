# A program that runs a pack with nothing but the core.
add_executable(pack_consumer pack/consumer/consumer.c)
target_link_libraries(pack_consumer PRIVATE normforge_core)
set(consumer "$<TARGET_FILE:pack_consumer>")
if(CMAKE_CROSSCOMPILING_EMULATOR)
  list(GET CMAKE_CROSSCOMPILING_EMULATOR 0 emulator_name)
  find_program(NF_EMULATOR_PATH "${emulator_name}") # the test empties the PATH
  list(JOIN CMAKE_CROSSCOMPILING_EMULATOR " " emulator_words)
  string(REGEX REPLACE "^[^ ]+" "${NF_EMULATOR_PATH}" emulator_words "${emulator_words}")
endif()

nf_add_suite(pack pack test_support PkgConfig::SQLITE Threads::Threads)
target_sources(test_pack PRIVATE cli/program.c)
add_dependencies(test_pack pack_consumer normforge)
target_compile_definitions(test_pack PRIVATE NF_CONSUMER="${consumer}" NF_EMULATOR_WORDS="${emulator_words}")
