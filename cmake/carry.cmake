# Points the imported targets at libraries that a wheel carries, so that it needs only the C library.
# Distributions build the archives of Lua and SQLite for programs, and an extension cannot link
# them; so the wheel has copies of the shared libraries, which carry.py renames.

# nf_carry(TARGET NAME HEADER FOLDER...): the header, in one of the folders, has the licence notice.
function(nf_carry target name header)
  find_file(NF_${name}_HEADER ${header} HINTS ${ARGN} REQUIRED)
  get_target_property(libraries ${target} INTERFACE_LINK_LIBRARIES)
  list(POP_FRONT libraries library)
  if(NOT library MATCHES "\\.a$")
    set(notice "${PROJECT_BINARY_DIR}/notices/${name}.txt")
    execute_process(
      COMMAND "${Python_EXECUTABLE}" "${PROJECT_SOURCE_DIR}/cmake/carry.py" "${library}"
              "${NF_${name}_HEADER}" "${PROJECT_BINARY_DIR}/carried" "${notice}"
      OUTPUT_VARIABLE copy ERROR_VARIABLE complaint RESULT_VARIABLE failed)
  endif()
  if(failed OR NOT copy)
    message(FATAL_ERROR "A wheel needs ${name} as a shared library. ${complaint}")
  endif()
  # CMake links a file by its path only if the name ends as a library's does.
  add_library(carried_${name} SHARED IMPORTED)
  get_filename_component(soname "${copy}" NAME)
  set_target_properties(carried_${name} PROPERTIES IMPORTED_LOCATION "${copy}" IMPORTED_SONAME "${soname}")
  list(PREPEND libraries carried_${name})
  set_target_properties(${target} PROPERTIES INTERFACE_LINK_LIBRARIES "${libraries}")
  install(FILES "${copy}" DESTINATION normforge/lib COMPONENT wheel)
  install(FILES "${notice}" DESTINATION normforge/lib/licenses COMPONENT wheel)
endfunction()

nf_carry(PkgConfig::LUA Lua lua.h ${LUA_INCLUDE_DIRS} ${LUA_INCLUDEDIR})
nf_carry(PkgConfig::XXHASH xxHash xxhash.h ${XXHASH_INCLUDE_DIRS} ${XXHASH_INCLUDEDIR})
nf_carry(PkgConfig::SQLITE SQLite sqlite3.h ${SQLITE_INCLUDE_DIRS} ${SQLITE_INCLUDEDIR})

# Only the command line uses OpenMP, and it is a process of its own.
find_file(NF_GOMP_ARCHIVE libgomp.a PATHS ${CMAKE_C_IMPLICIT_LINK_DIRECTORIES} NO_DEFAULT_PATH)
if("gomp" IN_LIST OpenMP_C_LIB_NAMES AND NF_GOMP_ARCHIVE)
  set_target_properties(OpenMP::OpenMP_C PROPERTIES INTERFACE_LINK_LIBRARIES
                        "${NF_GOMP_ARCHIVE};Threads::Threads;${CMAKE_DL_LIBS}")
else()
  nf_carry(OpenMP::OpenMP_C OpenMP omp.h ${CMAKE_C_IMPLICIT_INCLUDE_DIRECTORIES})
endif()
