add_executable(bench_latency latency.c)
target_link_libraries(bench_latency PRIVATE normforge_jit)

add_executable(bench_pack pack.c)
target_link_libraries(bench_pack PRIVATE normforge_jit)

add_executable(bench_tuning tuning.c workload.c)
target_link_libraries(bench_tuning PRIVATE normforge_jit normforge_openmp m)

add_executable(bench_gpu gpu.c workload.c)
target_link_libraries(bench_gpu PRIVATE normforge_jit m)

# RMSNorm came with oneDNN 3.9.
find_package(dnnl 3.9 CONFIG QUIET)
if(dnnl_FOUND)
  add_executable(bench_onednn onednn.c)
  target_link_libraries(bench_onednn PRIVATE normforge_jit normforge_openmp DNNL::dnnl m)
endif()

if(TARGET standin)
  add_executable(bench_traffic traffic.c workload.c)
  add_dependencies(bench_traffic standin)
  target_compile_definitions(bench_traffic PRIVATE NF_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
                             NF_STANDIN="$<TARGET_FILE:standin>")
  target_link_libraries(bench_traffic PRIVATE test_census)
endif()
