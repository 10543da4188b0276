// What a nest's expressions read, and how: the part of plan.h that needs no Schedule.
#include <algorithm>
#include <set>
#include <tuple>

#include "base/util.h"
#include "codegen/plan/operand_numbers.h"
#include "codegen/plan/plan.h"

namespace ugtune {

Program WithInlined(const Program& program, const std::vector<int>& stages) {
  Program result = program;

  result.builder = std::make_shared<Builder>();
  // The canonical form reads an inlinable temporary only at its own axes.
  Rewriter rewriter(*result.builder, [&](Expr node, Rewriter& self) {
    return node->op == Op::kRead && Contains(stages, node->temporary())
               ? self(program.stages[node->temporary()].value)
               : nullptr;
  });
  result.Rewrite(rewriter);
  ClampBounds(result);
  MaskVoidTerms(result);
  return result;
}

namespace {

std::vector<Expr> FindOperands(const Program& program, const std::vector<int>& stages,
                               bool in_bounds) {
  const Stage& first = program.stages[stages[0]];
  std::vector<Expr> roots;
  for (const int id : stages) {
    if (program.stages[id].reduced == first.reduced) Append(roots, program.stages[id].Roots());
  }
  const auto is_operand = [&](Expr node) {
    if (!node->reads_memory || node->vars.empty() || (SizeOf(node->type) < 4 && !node->IsAccess()))
      return false;
    const bool plain = node->IsAccess() || (node->op == Op::kCast && node->args[0]->IsAccess());
    if (!plain && node->vars.size() == first.axes.size() + first.reduced.size()) return false;
    return !Intersects(Map(NodesOf(Op::kRead, {node}), &Node::temporary), stages);
  };
  const auto is_above = [&](Expr node) {
    return !is_operand(node) && !node->IsAccess() && (in_bounds || !IsBound(node));
  };
  std::vector<Expr> operands = Filter(Reachable(roots, is_above), is_operand);
  // The order of a commutative operator's operands differs between builders, and this must not.
  std::ranges::stable_sort(operands, {}, [&](Expr operand) {
    std::set<int> temporaries;
    for (const Expr read : NodesOf(Op::kRead, {operand})) temporaries.insert(read->temporary());
    return std::tuple(operand->vars, operand->buffers, temporaries);
  });
  return operands;
}

}  // namespace

std::vector<Expr> OperandsOf(const Program& program, const std::vector<int>& stages) {
  return FindOperands(program, stages, /*in_bounds=*/false);
}

std::vector<Expr> NumberedOperandsOf(const Program& program, const std::vector<int>& stages) {
  return FindOperands(program, stages, /*in_bounds=*/true);
}

bool DependsOn(Expr value, const Dim& dim) { return Intersects(dim, value->vars); }

Formula LivePoints(const Program& program, const std::vector<int>& axes) {
  Formula points = Formula::Constant(1);
  for (const int axis : axes) {
    Formula length = program.axes[axis].Length();
    if (!length.IsConst() && length.Range(program.sizes).min < 0)
      length = Formula::Apply(Op::kMax, length, Formula::Constant(0));
    points = Formula::Apply(Op::kMul, points, length);
  }
  return points;
}

Expr MisalignedRowStart(const Program& program, const std::vector<Expr>& roots, int axis,
                        int alignment) {
  for (const Expr node : NodesOf(Op::kLoad, roots)) {
    if (Linear::Of(node->args[0]).Stride(axis) != 1) continue;
    const Expr start =
        Substitution(*program.builder, {{axis, program.builder->Int(0)}})(node->args[0]);
    if (start->multiple % alignment != 0 && start->range.min >= 0 && !start->reads_memory)
      return start;
  }
  return nullptr;
}

int64_t StrideAlong(const Program& program, Expr value, const Dim& dim,
                    const std::map<int, int>& tile_rows) {
  int64_t smallest = 0;
  for (const Expr node : Reachable({value})) {
    if (!node->IsAccess() || !DependsOn(node, dim)) continue;
    int64_t stride = std::abs(program.Offset(node).Stride(dim.back()).value_or(kScattered));
    if (stride == 0) stride = kScattered;
    if (node->op == Op::kRead && tile_rows.contains(node->temporary()) &&
        program.ReadsInPlace(node)) {
      const int row = tile_rows.at(node->temporary());
      stride = row == dim.back() ? 1 : program.axes[row].extent;
    }
    smallest = smallest == 0 ? stride : std::min(smallest, stride);
  }
  return smallest;
}

Expr MainRead(const Program& program, Expr value) {
  const std::vector<Expr> reads = Filter(Reachable({value}), &Node::IsAccess);
  if (reads.empty()) return value;
  return std::ranges::max(reads, {}, [&](Expr read) { return program.Points(read->vars); });
}

int64_t MainStride(const Program& program, Expr value, const Dim& dim,
                   const std::map<int, int>& tile_rows) {
  const Expr read = MainRead(program, value);
  const Dim used = Filter(dim, [&](int axis) { return read->Uses(axis); });
  return used.empty() ? kScattered : StrideAlong(program, read, used, tile_rows);
}

}  // namespace ugtune
