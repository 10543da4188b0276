add_library(ug_ir
  builder.cc canonical.cc dtype.cc error_bound.cc expr.cc front_end.cc index_algebra.cc kernel.cc
  lexer.cc lift_stages.cc merge_axes.cc notation.cc op.cc op_ast.cc print_kernel.cc program.cc
  range.cc reference.cc scope.cc syntax.cc typing.cc)
target_link_libraries(ug_ir PUBLIC ug_base ug_proto PRIVATE Eigen3::Eigen)
