cmake_minimum_required(VERSION 3.22)
project(ug_tune_example C CXX)
find_package(UgTune REQUIRED)

# Tunes when it runs.
add_executable(at_run_time at_run_time.cc)
target_link_libraries(at_run_time PRIVATE UgTune::ug_tune)

# The same library, from C.
add_executable(from_c from_c.c)
target_link_libraries(from_c PRIVATE UgTune::ug_tune)

# Tunes during the build, and needs nothing of ug-tune after that.
ug_tune_add_kernel(tuned_softmax FILE ../softmax.ug KERNEL softmax SIZES R=64 C=256 BUDGET 2s)
add_executable(at_build_time at_build_time.c)
target_link_libraries(at_build_time PRIVATE tuned_softmax)
