# Kernels generated while the program is built. It needs nothing of normforge to run.
cmake_minimum_required(VERSION 3.20)
project(library_example LANGUAGES C CXX)

find_package(normforge 0.1 REQUIRED)

normforge_add_kernels(model SPECS model.lua)

add_executable(example main.cpp)
target_link_libraries(example PRIVATE model)
