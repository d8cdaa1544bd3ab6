# The linker sends these calls through inject.c.
set(wrapped malloc calloc aligned_alloc strdup strndup realloc free fdopendir lua_newstate pipe2
    memfd_create mkostemp mkdir mkdirat fsync rename renameat remove unlink unlinkat read pread mkdtemp
    openat open pwrite close posix_spawn fork mmap munmap dlopen clock_gettime)
list(TRANSFORM wrapped PREPEND "LINKER:--wrap=")

nf_add_suite(faults faults test_support PkgConfig::LUA PkgConfig::SQLITE Threads::Threads)
target_sources(test_faults PRIVATE jit/fixture.c)
target_link_options(test_faults PRIVATE ${wrapped})
target_compile_definitions(test_faults PRIVATE NF_SANITIZED=$<BOOL:${NF_SANITIZE}>)

if(CMAKE_CROSSCOMPILING OR NF_SANITIZE OR NF_BUNDLE)
  return()
endif()

include(CheckCSourceCompiles)
set(CMAKE_REQUIRED_FLAGS -fsanitize=thread)
check_c_source_compiles("int main(void) { return 0; }" NF_HAVE_THREAD_SANITIZER)
unset(CMAKE_REQUIRED_FLAGS)
if(NOT NF_HAVE_THREAD_SANITIZER)
  add_test(NAME threads COMMAND sh -c "echo 'Skipped: the compiler has no ThreadSanitizer'; exit 77")
  set_tests_properties(threads PROPERTIES SKIP_RETURN_CODE 77)
  return()
endif()

# The libraries again, instrumented. They are not optimised, which makes them quick to build.
file(GLOB_RECURSE watched CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/generator/*.c"
     "${PROJECT_SOURCE_DIR}/runtime/*.c")
list(FILTER watched EXCLUDE REGEX "/runtime/(openmp/openmp|aot/library[a-z_]*)\\.c$")
add_library(test_watched OBJECT ${watched})
target_include_directories(test_watched PUBLIC "${PROJECT_SOURCE_DIR}/runtime/include")
target_compile_options(test_watched PUBLIC -fsanitize=thread -O0 -g1)
target_link_options(test_watched PUBLIC -fsanitize=thread)
target_link_libraries(test_watched PUBLIC PkgConfig::LUA PkgConfig::SQLITE PkgConfig::XXHASH
                      Threads::Threads m ${CMAKE_DL_LIBS})
set_target_properties(test_watched PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

# Of normforge_generator, only the embedded files are left to take.
add_executable(test_threads faults/threads/threads.c faults/scaling.c)
target_link_libraries(test_threads PRIVATE test_watched normforge_generator)
add_test(NAME threads COMMAND "${CMAKE_CURRENT_LIST_DIR}/threads/run.sh" "$<TARGET_FILE:test_threads>")
set_tests_properties(threads PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600)
