# Kernels shipped as a file beside the program, which links only the core: ./example model.pack
cmake_minimum_required(VERSION 3.20)
project(pack_example LANGUAGES C)

find_package(normforge 0.1 REQUIRED COMPONENTS core)

add_executable(example main.c)
target_link_libraries(example PRIVATE normforge::core)

# Run `normforge tune model.lua` first, and the pack holds the schedules that it found too.
add_custom_command(
  OUTPUT model.pack
  COMMAND normforge::normforge pack export "${PROJECT_SOURCE_DIR}/model.lua" --target cpu -o model.pack
  DEPENDS model.lua
  VERBATIM)
add_custom_target(pack ALL DEPENDS model.pack)
