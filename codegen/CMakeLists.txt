add_library(ug_codegen
  build_loops.cc c_dialect.cc cuda_dialect.cc export.cc legalize.cc live_regions.cc loops.cc lower.cc math.cc
  nest_context.cc number_values.cc operands.cc plan.cc print_source.cc schedule.cc split_edges.cc
  stage_operand.cc target.cc unroll.cc vectorize.cc)
target_link_libraries(ug_codegen PUBLIC ug_ir)
