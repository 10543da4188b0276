add_executable(ug-replay replay_main.cc)
target_link_libraries(ug-replay PRIVATE ug_search CLI11::CLI11)

if(UG_TUNE_TESTS)
  add_executable(ug-bench-keying keying.cc)
  target_link_libraries(ug-bench-keying PRIVATE ug_ir)
endif()
