find_package(GTest CONFIG REQUIRED)
include(GoogleTest)

# Optimising the tests themselves would double the time of a build, and gain nothing.
add_compile_options(-O0)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
add_library(test_support STATIC ${support_sources})
target_link_libraries(test_support PUBLIC tiletune tiletune_internal GTest::gmock)
target_compile_definitions(test_support PUBLIC TILETUNE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

add_executable(test_client programs/client.cpp)
target_link_libraries(test_client PRIVATE test_support)

set(releases release_0_1 release_0_2)
foreach(release ${releases})
  add_executable(${release} promises/programs/${release}.cpp)
  target_link_libraries(${release} PRIVATE tiletune::tiletune)
endforeach()

# Kernels call the sanitizers' runtime in the test program, so one compiler must make both.
# CUDA defines the conversion of any float to an integer, which Clang would report.
if(TILETUNE_SANITIZE MATCHES address)
  set(test_properties ENVIRONMENT "TILETUNE_EMULATOR_CXX=${CMAKE_CXX_COMPILER} -O0 -g1 \
-fsanitize=${TILETUNE_SANITIZE} -fno-sanitize=float-cast-overflow -fno-sanitize-recover=all \
--param=asan-instrumentation-with-call-threshold=0 ${CMAKE_SHARED_LINKER_FLAGS}")
endif()

# One program from the tests in these directories. Its name is their label in CTest.
function(add_test_program name)
  list(TRANSFORM ARGN APPEND /*.cpp OUTPUT_VARIABLE patterns)
  file(GLOB sources CONFIGURE_DEPENDS ${patterns})
  add_executable(${name} ${sources})
  target_link_libraries(${name} PRIVATE test_support GTest::gmock_main)
  add_dependencies(${name} tiletune-worker)
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES
    PROPERTIES LABELS ${name} ${test_properties})
endfunction()

add_test_program(kernel_tests tile ops)
add_test_program(thread_tests threads)
add_test_program(tuner_tests tuner cache cli gpu promises)
target_link_libraries(tuner_tests PRIVATE
  tiletune_cli SQLite::SQLite3 CUDA::cudart_static)
add_dependencies(tuner_tests test_client tune-offline search_benchmark
  own_kernel own_matmul softmax_demo sum_columns ${releases})

add_test(NAME Package.IsFoundAndRunsOutsideTheCheckout
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/programs/use_installed_package ${PROJECT_BINARY_DIR})
