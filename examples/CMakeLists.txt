foreach(example own_kernel own_matmul softmax_demo sum_columns)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE tiletune::tiletune)
endforeach()
