add_executable(ug-bench-keying keying.cc)
target_link_libraries(ug-bench-keying PRIVATE ug_ir)
