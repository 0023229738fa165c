find_package(benchmark CONFIG REQUIRED)

add_executable(first_call first_call.cpp)
target_link_libraries(first_call PRIVATE tiletune CUDA::cudart_static)

add_executable(tuner_benchmark tuner_benchmark.cpp)
target_link_libraries(tuner_benchmark PRIVATE tiletune_cupti benchmark::benchmark CUDA::cudart_static)
add_dependencies(tuner_benchmark first_call tiletune-worker)
