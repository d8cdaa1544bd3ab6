# Toolchain file: builds for 64-bit Arm Linux with Debian's cross compiler, and runs the results
# under qemu-user. NF_SYSROOT holds the arm64 libraries; tests/emulation/sysroot.sh makes one.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)

get_filename_component(nf_usual_sysroot "${CMAKE_CURRENT_LIST_DIR}/../build/aarch64-root" ABSOLUTE)
set(NF_SYSROOT "${nf_usual_sysroot}" CACHE PATH "A folder of unpacked arm64 packages")
list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES NF_SYSROOT)
if(NOT IS_DIRECTORY "${NF_SYSROOT}/usr")
  message(FATAL_ERROR "${NF_SYSROOT} holds no arm64 libraries; run ./dev test aarch64, or set NF_SYSROOT")
endif()

set(CMAKE_SYSROOT "${NF_SYSROOT}")
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
set(ENV{PKG_CONFIG_SYSROOT_DIR} "${NF_SYSROOT}")
set(ENV{PKG_CONFIG_LIBDIR} "${NF_SYSROOT}/usr/lib/aarch64-linux-gnu/pkgconfig:${NF_SYSROOT}/usr/share/pkgconfig")

# qemu's own choice, "max", spends most of its time on pointer authentication.
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64 -cpu neoverse-n1 -L "${NF_SYSROOT}")
