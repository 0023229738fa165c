find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(
  COMMAND ${Python_EXECUTABLE} -c
    "from importlib.util import find_spec as f; print(*(f(m).submodule_search_locations[0] for m in ('nanobind', 'tvm_ffi')), sep=';', end='')"
  OUTPUT_VARIABLE python_packages COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED HINTS ${python_packages})
find_path(DLPACK_INCLUDE_DIR dlpack/dlpack.h
  PATHS ${python_packages} PATH_SUFFIXES include NO_DEFAULT_PATH REQUIRED)

file(GLOB native_sources CONFIGURE_DEPENDS native/*.cpp)
set(CMAKE_UNITY_BUILD OFF)  # For nanobind's own library.
nanobind_add_module(_native NOMINSIZE NB_SUPPRESS_WARNINGS ${native_sources})
target_include_directories(_native SYSTEM PRIVATE ${DLPACK_INCLUDE_DIR})
target_link_libraries(_native PRIVATE tiletune tiletune_internal)
target_compile_options(nanobind-static PRIVATE -w)
set_property(TARGET nanobind-static PROPERTY SOURCES ${NB_DIR}/src/nb_combined.cpp)

# The tests import the package from build/python.
set(staged ${PROJECT_BINARY_DIR}/python/tiletune)
set_target_properties(_native PROPERTIES UNITY_BUILD ON LIBRARY_OUTPUT_DIRECTORY ${staged})
file(MAKE_DIRECTORY ${staged}/_backend ${staged}/_takeover ${staged}/_torch)
file(GLOB_RECURSE python_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/tiletune tiletune/*.py tiletune/*.pyi)
foreach(name IN LISTS python_sources)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/tiletune/${name} ${staged}/${name} SYMBOLIC)
endforeach()

# torch.compile finds the back end through this entry point, which a wheel has from pyproject.toml.
file(STRINGS ${PROJECT_SOURCE_DIR}/pyproject.toml entry_point REGEX "_backend:")
string(REPLACE "\"" "" entry_point "${entry_point}")
file(WRITE ${staged}_staged.dist-info/METADATA "Name: tiletune-staged\nVersion: ${PROJECT_VERSION}\n")
file(WRITE ${staged}_staged.dist-info/entry_points.txt "[torch_dynamo_backends]\n${entry_point}\n")

# The operators' functions follow from their records, which only the built library can read out.
add_custom_command(OUTPUT ${staged}/_functions.py
  COMMAND Python::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/write_functions.py ${staged} ${staged}/_functions.py
  DEPENDS _native tiletune write_functions.py)
add_custom_target(python_package ALL DEPENDS ${staged}/_functions.py tiletune-worker)

install(FILES ${staged}/_functions.py DESTINATION tiletune COMPONENT python EXCLUDE_FROM_ALL)
install(TARGETS _native tiletune tiletune-worker tune-offline
  LIBRARY DESTINATION tiletune COMPONENT python EXCLUDE_FROM_ALL NAMELINK_SKIP
  RUNTIME DESTINATION tiletune COMPONENT python EXCLUDE_FROM_ALL)
