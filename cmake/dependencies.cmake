# scripts/setup installs all of these but the toolkit.
find_package(CUDAToolkit 13 REQUIRED)
option(Boost_USE_STATIC_LIBS "Link Boost.Context statically" ON)
find_package(Boost 1.74 CONFIG REQUIRED COMPONENTS context)
find_package(CLI11 CONFIG REQUIRED)
find_package(fmt 9 CONFIG REQUIRED)
find_package(nlohmann_json 3.11 CONFIG REQUIRED)
find_package(SQLite3 3.35 REQUIRED)
find_package(Threads REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

# FindCUDAToolkit's targets for these two also link the driver, which we load at run time.
find_library(NVRTC_LIBRARY nvrtc HINTS ${CUDAToolkit_LIBRARY_DIR} REQUIRED)
find_library(CUPTI_LIBRARY cupti
  HINTS ${CUDAToolkit_LIBRARY_DIR} ${CUDAToolkit_LIBRARY_ROOT}/extras/CUPTI/lib64 REQUIRED)
find_path(CUPTI_INCLUDE_DIR cupti_activity.h
  HINTS ${CUDAToolkit_INCLUDE_DIRS} ${CUDAToolkit_LIBRARY_ROOT}/extras/CUPTI/include REQUIRED)
