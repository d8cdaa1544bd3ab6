# Finds what the build needs, and names all that is missing in one message.
set(nf_missing "")
set(nf_missing_packages "")
macro(nf_require found what package)
  if(NOT ${found})
    string(APPEND nf_missing "  ${what}\n")
    string(APPEND nf_missing_packages " ${package}")
  endif()
endmacro()

find_package(Threads REQUIRED)
find_package(OpenMP COMPONENTS C)
nf_require(OpenMP_C_FOUND "OpenMP, which comes with GCC but not with Clang" libomp-dev)

find_package(PkgConfig)
nf_require(PKG_CONFIG_FOUND "pkg-config, without which the libraries below cannot be found" pkg-config)
if(PKG_CONFIG_FOUND)
  pkg_search_module(LUA IMPORTED_TARGET lua5.4 lua-5.4 lua54 lua>=5.4)
  pkg_check_modules(XXHASH IMPORTED_TARGET libxxhash>=0.8)
  pkg_check_modules(SQLITE IMPORTED_TARGET sqlite3>=3.36)
endif()
nf_require(LUA_FOUND "Lua 5.4, with its headers" liblua5.4-dev)
nf_require(XXHASH_FOUND "xxHash 0.8 or later, with its headers" libxxhash-dev)
nf_require(SQLITE_FOUND "SQLite 3.36 or later, with its headers" libsqlite3-dev)

if(NF_PYTHON OR NF_WHEEL)
  find_package(Python 3.10 COMPONENTS Interpreter Development.Module)
  nf_require(Python_FOUND "Python 3.10 or later, with its headers" python3-dev)
endif()

if(nf_missing)
  message(FATAL_ERROR "Building normforge needs:\n${nf_missing}"
                      "On Debian or Ubuntu:\n  apt install${nf_missing_packages}\n")
endif()
