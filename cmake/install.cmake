# What `cmake --install` gives: the program (component "program"), and the libraries, headers, CMake
# package and pkg-config files (component "development"). None of them names the prefix.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

install(TARGETS normforge RUNTIME COMPONENT program)
install(TARGETS normforge_core normforge_generator normforge_jit normforge_openmp
        ARCHIVE COMPONENT development)
install(DIRECTORY runtime/include/normforge TYPE INCLUDE COMPONENT development
        PATTERN abi.h EXCLUDE PATTERN fields.h EXCLUDE)

set(package "${PROJECT_BINARY_DIR}/package")
set(package_destination "${CMAKE_INSTALL_LIBDIR}/cmake/normforge")
list(GET LUA_LIBRARIES 0 lua_library)
# A wheel that will carry its libraries has their licences, and no use for the folders they came from.
if(NF_CARRIED_LICENSES)
  install(DIRECTORY "${NF_CARRIED_LICENSES}/" DESTINATION licenses COMPONENT wheel)
  foreach(library LUA SQLITE XXHASH)
    set(${library}_LIBDIR "")
  endforeach()
endif()
configure_package_config_file(
  cmake/normforge-config.cmake.in "${package}/normforge-config.cmake"
  INSTALL_DESTINATION "${package_destination}"
  PATH_VARS CMAKE_INSTALL_BINDIR CMAKE_INSTALL_INCLUDEDIR CMAKE_INSTALL_LIBDIR
  NO_SET_AND_CHECK_MACRO NO_CHECK_REQUIRED_COMPONENTS_MACRO)
# The version file takes any processor, since a cross build wants the host's package for its program.
write_basic_package_version_file("${package}/normforge-config-version.cmake"
                                 COMPATIBILITY SameMajorVersion ARCH_INDEPENDENT)
install(FILES "${package}/normforge-config.cmake" "${package}/normforge-config-version.cmake"
              cmake/normforge-kernels.cmake
        DESTINATION "${package_destination}" COMPONENT development)

# pkg-config could not find a wheel's own copies of Lua, SQLite and xxHash.
if(NF_WHEEL)
  return()
endif()

# The libraries are static, so what they link is public to pkg-config.
function(nf_install_pkg_config name description requires libraries)
  foreach(part BINDIR INCLUDEDIR LIBDIR)
    file(RELATIVE_PATH ${part} "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig" "${CMAKE_INSTALL_FULL_${part}}")
  endforeach()
  configure_file(cmake/normforge.pc.in "${package}/${name}.pc" @ONLY)
  install(FILES "${package}/${name}.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig"
          COMPONENT development)
endfunction()

string(REGEX REPLACE "[<>=].*" "" lua_module "${LUA_MODULE_NAME}")
nf_install_pkg_config(normforge-core "Plans and runs normalization kernels, and loads packs"
                      "sqlite3 libxxhash" "-lnormforge_core -lpthread -ldl -lm")
nf_install_pkg_config(normforge-jit "Generates and compiles normalization kernels at run time"
                      "normforge-core ${lua_module}" "-lnormforge_jit -lnormforge_generator")
nf_install_pkg_config(normforge-openmp "Runs normforge's kernels on OpenMP's threads" ""
                      "-lnormforge_openmp -fopenmp")
