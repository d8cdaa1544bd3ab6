# These run compilers, and what those make, on the build machine.
if(CMAKE_CROSSCOMPILING OR NF_BUNDLE)
  return()
endif()

# Most tests share one library, with every CPU target.
set(shared_library "${CMAKE_CURRENT_BINARY_DIR}/library-one")
add_test(NAME library_fixture
         COMMAND normforge build "${CMAKE_CURRENT_LIST_DIR}/programs/one.lua" -o "${shared_library}")
set_tests_properties(library_fixture PROPERTIES FIXTURES_SETUP library_one
                     ENVIRONMENT "NORMFORGE_CACHE=${shared_library}/no-records")

nf_add_suite(library library test_support normforge_openmp)
target_sources(test_library PRIVATE cli/program.c)
target_compile_definitions(test_library PRIVATE NF_LIBRARY_ONE="${shared_library}")
set_tests_properties(library PROPERTIES FIXTURES_REQUIRED library_one)

if(NOT NF_SANITIZE)
  foreach(part examples regeneration cross)
    add_test(NAME installed_${part}
             COMMAND sh "${CMAKE_CURRENT_LIST_DIR}/installed.sh" ${part} "${CMAKE_COMMAND}"
                     "${PROJECT_SOURCE_DIR}" "${PROJECT_BINARY_DIR}")
    set_tests_properties(installed_${part} PROPERTIES SKIP_RETURN_CODE 77 RESOURCE_LOCK install
                         ENVIRONMENT "NORMFORGE_CACHE=${NF_TEST_CACHE};CC=${CMAKE_C_COMPILER}")
  endforeach()
endif()
