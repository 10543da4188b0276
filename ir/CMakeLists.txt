add_library(ug_ir
  assumptions.cc builder.cc canonical.cc colours.cc dtype.cc error_bound.cc expr.cc front_end.cc
  fusing.cc index_algebra.cc kernel.cc lexer.cc lift_stages.cc merge_axes.cc notation.cc op.cc
  print_kernel.cc program.cc quotients.cc range.cc reference.cc relabel.cc scope.cc
  simplify_indices.cc simplify_reductions.cc split_axes.cc sum_rules.cc syntax.cc
  term_period.cc typing.cc
  ug/block.cc ug/close_loop.cc ug/index_solver.cc ug/inverse.cc ug/kernel_writer.cc ug/op_ast.cc
  ug/races.cc ug/raise.cc ug/ssa.cc ug/ssa_json.cc ug/terms.cc ug/trace.cc ug/view.cc)
target_link_libraries(ug_ir PUBLIC ug_base ug_proto absl::flat_hash_map absl::flat_hash_set
                      PRIVATE absl::inlined_vector Eigen3::Eigen nlohmann_json::nlohmann_json)
