find_package(benchmark CONFIG REQUIRED)

add_executable(first_call first_call.cpp)
target_link_libraries(first_call PRIVATE tiletune CUDA::cudart_static)

add_executable(tuner_benchmark tuner_benchmark.cpp)
target_link_libraries(tuner_benchmark PRIVATE tiletune_cupti benchmark::benchmark CUDA::cudart_static)
add_dependencies(tuner_benchmark first_call tiletune-worker)

add_executable(search_benchmark search_benchmark.cpp recorded_space.cpp)
target_link_libraries(search_benchmark PRIVATE tiletune tiletune_internal CLI11::CLI11 Boost::headers)

option(TILETUNE_CUB "Build the benchmark against CUB, with nvcc" OFF)
if(TILETUNE_CUB)
  set(CMAKE_CUDA_ARCHITECTURES 90 CACHE STRING "The GPUs for which CUB is compiled")
  enable_language(CUDA)
  add_executable(cub_benchmark cub_benchmark.cpp cub_peers.cu)
  target_link_libraries(cub_benchmark PRIVATE tiletune_cupti benchmark::benchmark CUDA::cudart_static)
  add_dependencies(cub_benchmark tiletune-worker)
endif()
