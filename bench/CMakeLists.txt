if(NOT CMAKE_CROSSCOMPILING)
  set(library "${CMAKE_CURRENT_BINARY_DIR}/overhead")
  add_custom_command(
    OUTPUT "${library}/overhead.h" "${library}/liboverhead.a"
    COMMAND normforge build "${CMAKE_CURRENT_SOURCE_DIR}/overhead.lua" --target native -o "${library}"
    DEPENDS normforge overhead.lua
    VERBATIM)
  add_executable(bench_overhead overhead.c "${library}/overhead.h")
  target_include_directories(bench_overhead SYSTEM PRIVATE "${library}")
  target_link_libraries(bench_overhead PRIVATE "${library}/liboverhead.a" normforge_jit)
endif()

add_executable(bench_pack pack.c)
target_link_libraries(bench_pack PRIVATE normforge_jit)

add_executable(bench_tuning tuning.c workload.c)
target_link_libraries(bench_tuning PRIVATE normforge_jit normforge_openmp m)

add_executable(bench_sweep sweep.c)
target_link_libraries(bench_sweep PRIVATE normforge_jit normforge_openmp m)

add_executable(bench_gpu gpu.c copy_kernel.c workload.c)
target_link_libraries(bench_gpu PRIVATE normforge_jit m)

# What the suite loads into Python, to time calls from C.
add_library(bench_native MODULE suite/native.c suite/copies.c)
target_link_libraries(bench_native PRIVATE normforge_jit normforge_openmp)
target_link_options(bench_native PRIVATE LINKER:--exclude-libs,ALL)
add_custom_target(bench_suite DEPENDS bench_native)

# RMSNorm came with oneDNN 3.9.
find_package(dnnl 3.9 CONFIG QUIET)
if(dnnl_FOUND)
  add_library(bench_onednn MODULE suite/onednn.c)
  target_link_libraries(bench_onednn PRIVATE DNNL::dnnl)
  add_dependencies(bench_suite bench_onednn)
endif()

if(TARGET standin)
  add_executable(bench_traffic traffic.c workload.c)
  add_dependencies(bench_traffic standin)
  target_compile_definitions(bench_traffic PRIVATE NF_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
                             NF_STANDIN="$<TARGET_FILE:standin>")
  target_link_libraries(bench_traffic PRIVATE test_census)
endif()
