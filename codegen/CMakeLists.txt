add_library(ug_codegen
  atom.cc build_loops.cc build_nest.cc c_dialect.cc carry.cc cuda_dialect.cc export.cc folds.cc
  legalize.cc
  live_regions.cc loops.cc lower.cc math.cc matrix_step.cc nest_context.cc number_values.cc
  operands.cc plan.cc plan_carry.cc plan_operands.cc plan_sharing.cc print_source.cc print_ssa.cc schedule.cc
  split_edges.cc ssa_writer.cc staged_tile.cc target.cc unroll.cc vectorize.cc void_terms.cc
  widen_accesses.cc)
target_link_libraries(ug_codegen PUBLIC ug_ir PRIVATE nlohmann_json::nlohmann_json)
