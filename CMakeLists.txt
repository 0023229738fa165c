cmake_minimum_required(VERSION 3.25)
project(tiletune VERSION 0.2.0 LANGUAGES CXX
  DESCRIPTION "CUDA kernels that tune themselves on first use")

option(TILETUNE_DEVELOP "Build the tests, examples and benchmarks" OFF)
option(TILETUNE_PYTHON "Build the Python package" OFF)
set(TILETUNE_SANITIZE "" CACHE STRING "A value for -fsanitize=")

include(GNUInstallDirs)
include(cmake/dependencies.cmake)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# Most of a source file's compile time is its headers', so they are compiled several at a time.
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 32 CACHE STRING "How many sources are compiled together; 0 for all")

# The library finds the worker beside itself, in the build tree as when installed.
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
list(APPEND CMAKE_INSTALL_RPATH $ORIGIN $ORIGIN/../${CMAKE_INSTALL_LIBDIR})
if(TILETUNE_PYTHON)
  list(APPEND CMAKE_INSTALL_RPATH $ORIGIN/../nvidia/cu13/lib)  # NVIDIA's wheels
endif()
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)

add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wshadow>")
if(TILETUNE_SANITIZE)
  add_compile_options(-fsanitize=${TILETUNE_SANITIZE} -fno-sanitize-recover=all)
  # With Clang's runtime, the gold linker prints hundreds of warnings.
  add_link_options(-fsanitize=${TILETUNE_SANITIZE} -fuse-ld=bfd)
  # The sanitizers cannot follow a switch of stacks. The kernels on those stacks are checked.
  set_source_files_properties(tuner/emulator/scheduler.cpp PROPERTIES
    COMPILE_OPTIONS "-fno-sanitize=all;-O2")
endif()

# What our own code needs, and users of the library do not.
add_library(tiletune_internal INTERFACE)
target_include_directories(tiletune_internal INTERFACE ${PROJECT_SOURCE_DIR})
target_include_directories(tiletune_internal SYSTEM INTERFACE
  ${CUDAToolkit_INCLUDE_DIRS} ${XXHASH_INCLUDE_DIR})
target_compile_definitions(tiletune_internal INTERFACE
  XXH_INLINE_ALL TILETUNE_VERSION="${PROJECT_VERSION}")
# What is installed carries its own fmt. Linking it instead halves the time of a build.
target_link_libraries(tiletune_internal INTERFACE
  $<IF:$<BOOL:${TILETUNE_DEVELOP}>,fmt::fmt,fmt::fmt-header-only> Threads::Threads)

file(GLOB_RECURSE kernel_templates CONFIGURE_DEPENDS kernel_templates/*)
add_custom_command(OUTPUT embedded.cpp
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR}/kernel_templates -DOUTPUT=embedded.cpp
          -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
  DEPENDS ${kernel_templates} cmake/embed.cmake)
set_source_files_properties(${PROJECT_BINARY_DIR}/embedded.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS cache/*.cpp tuner/*.cpp ops/*.cpp)
list(FILTER library_sources EXCLUDE REGEX "/(main|cupti_timer)\\.cpp$")
add_library(tiletune SHARED ${library_sources} embedded.cpp)
add_library(tiletune::tiletune ALIAS tiletune)
# Public structures grow, so a program is compiled again for each minor release.
set_target_properties(tiletune PROPERTIES SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
target_compile_features(tiletune PUBLIC cxx_std_20)
target_compile_options(tiletune PRIVATE -fno-semantic-interposition -fno-plt)
target_include_directories(tiletune PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(tiletune PRIVATE $<BUILD_INTERFACE:tiletune_internal>
  Boost::context nlohmann_json::nlohmann_json SQLite::SQLite3 ${NVRTC_LIBRARY} ${CMAKE_DL_LIBS})
target_link_options(tiletune PRIVATE
  LINKER:-Bsymbolic-functions LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map)

add_library(tiletune_cupti STATIC tuner/cuda/cupti_timer.cpp)
target_include_directories(tiletune_cupti SYSTEM PRIVATE ${CUPTI_INCLUDE_DIR})
target_link_libraries(tiletune_cupti PUBLIC tiletune tiletune_internal ${CUPTI_LIBRARY})

add_executable(tiletune-worker tuner/worker/main.cpp)
target_link_libraries(tiletune-worker PRIVATE tiletune_cupti)

file(GLOB_RECURSE cli_sources CONFIGURE_DEPENDS cli/*.cpp)
list(FILTER cli_sources EXCLUDE REGEX "/main\\.cpp$")
add_library(tiletune_cli STATIC ${cli_sources})
target_link_libraries(tiletune_cli PUBLIC tiletune tiletune_internal nlohmann_json::nlohmann_json)
add_executable(tune-offline cli/main.cpp)
target_link_libraries(tune-offline PRIVATE tiletune_cli CLI11::CLI11)
if(TILETUNE_DEVELOP)
  # Only making inputs takes time that matters, and optimising the rest would slow every build.
  target_compile_options(tiletune_cli PUBLIC -O0)
  set_source_files_properties(cli/workload/inputs.cpp PROPERTIES COMPILE_OPTIONS -O2)
endif()

include(CMakePackageConfigHelpers)
write_basic_package_version_file(tiletune-config-version.cmake COMPATIBILITY AnyNewerVersion)
set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/tiletune)
install(TARGETS tiletune EXPORT tiletune-targets)
install(TARGETS tiletune-worker DESTINATION ${CMAKE_INSTALL_LIBDIR})
install(TARGETS tune-offline)
install(DIRECTORY include/ TYPE INCLUDE)
install(EXPORT tiletune-targets NAMESPACE tiletune:: DESTINATION ${package_directory})
install(FILES cmake/tiletune-config.cmake ${PROJECT_BINARY_DIR}/tiletune-config-version.cmake
  DESTINATION ${package_directory})

if(TILETUNE_PYTHON)
  add_subdirectory(python)
endif()

if(TILETUNE_DEVELOP)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()
