add_library(ug_search
  cpu_space.cc cpu_tiler.cc estimate.cc gaussian_process.cc gpu_contraction.cc gpu_few_rows.cc gpu_scheduler.cc
  gpu_space.cc knobs.cc nest_shape.cc recorded_space.cc schedule_space.cc space.cc strategy.cc
  traffic.cc tuner.cc)
target_link_libraries(ug_search PUBLIC ug_codegen PRIVATE absl::strings Eigen3::Eigen)
