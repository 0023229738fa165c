include("${CMAKE_CURRENT_LIST_DIR}/tiletune-targets.cmake")
