add_library(ug_search
  cpu_space.cc cpu_tiler.cc estimate.cc gpu_contraction.cc gpu_scheduler.cc gpu_space.cc
  knobs.cc nest_shape.cc space.cc strategy.cc tuner.cc)
target_link_libraries(ug_search PUBLIC ug_codegen)
