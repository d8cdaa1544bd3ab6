# Kernels compiled when the program first needs them. Or, after `cmake --install`, without CMake:
#   cc add_norm.c $(pkg-config --cflags --libs normforge-jit normforge-openmp)
cmake_minimum_required(VERSION 3.20)
project(jit_example LANGUAGES C)

find_package(normforge 0.1 REQUIRED COMPONENTS jit openmp)

add_executable(example add_norm.c)
target_link_libraries(example PRIVATE normforge::jit normforge::openmp)
