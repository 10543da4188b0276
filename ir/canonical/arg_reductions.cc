#include "ir/canonical/arg_reductions.h"

#include <algorithm>
#include <bit>
#include <map>
#include <set>
#include <tuple>

#include "base/util.h"
#include "ir/kernel/kernel_builder.h"

namespace ugtune {
namespace {

// A shorter axis is simply read twice, the second time from a cache or from registers.
constexpr int64_t kShortestBlockedAxis = 1024;
// A call may have far fewer terms than the axis's bound, and still takes a whole block.
constexpr int64_t kLargestRunTimeBlock = 256;
// Across rows, reading a block again costs a cache line for each term. On Zen 3, for 4,096 x 1,000
// floats, blocks of 16 took 0.55 of the time of blocks of 128.
constexpr int64_t kBlockAcrossRows = 16;

// True if `term` loads along `axis`, but never from neighbouring elements.
bool CrossesRows(const Kernel& kernel, Expr term, int axis) {
  bool crosses = false;
  std::set<std::pair<int, int>> followed;  // Temporaries, and their axes.
  for (std::vector<std::pair<Expr, int>> pending = {{term, axis}}; !pending.empty();) {
    const auto [value, along] = pending.back();
    pending.pop_back();
    for (const Expr access : Filter(Reachable({value}), &Node::IsAccess)) {
      for (int dim = 0; dim < Count(kernel.ShapeOf(access)); ++dim) {
        if (!access->args[dim]->Uses(along)) continue;
        if (access->op == Op::kLoad) {
          if (kernel.params[access->buffer()].Strides()[dim] == Formula::Constant(1)) return false;
          crosses = true;
        } else if (const Statement& source = kernel.statements[access->temporary()];
                   followed.emplace(access->temporary(), source.axes[dim]).second) {
          pending.emplace_back(source.value, source.axes[dim]);
        }
      }
    }
  }
  return crosses;
}

class ArgWriter {
 public:
  explicit ArgWriter(Kernel source) : kernel_(std::move(source)), b_(kernel_) {
    kernel_.pool = std::make_shared<ExprPool>();
  }

  Kernel Run(const std::vector<Statement>& statements) {
    kernel_.statements.clear();
    for (Statement statement : statements) {
      name_ = statement.name;
      statement.value = Copy(statement.value);
      for (Expr& index : statement.indices) index = Copy(index);
      moved_.push_back(Count(kernel_.statements));
      kernel_.statements.push_back(std::move(statement));
    }
    return std::move(kernel_);
  }

 private:
  Expr Copy(Expr node) {
    if (const auto found = copies_.find(node); found != copies_.end()) return found->second;
    Node copy = *node;
    for (Expr& arg : copy.args) arg = Copy(arg);
    Expr definition = nullptr;
    if (node->op == Op::kRead) {
      copy.id = moved_[node->temporary()];
      definition = kernel_.statements[copy.id].value;
    }
    const Expr result = kernel_.pool->Intern(std::move(copy), definition);
    return copies_[node] = node->op == Op::kArgReduce ? WriteOut(result) : result;
  }

  int Temporary(const std::string& suffix, std::vector<int> axes, Expr value) {
    const int id = b_.AddTemporary(std::move(axes), value);
    kernel_.statements[id].name = name_ + suffix;
    return id;
  }
  Expr Named(const std::string& suffix, Expr value) {
    return b_.ReadInPlace(Temporary(suffix, value->vars, value));
  }

  Expr Reduce(Op op, Expr term, const std::vector<int>& axes) const {
    return b_.Intern(Reduction(op, term, kernel_.AxisValues(axes)));
  }
  Expr Cast(DType type, Expr value) const {
    return value->type == type ? value
                               : b_.Intern({.op = Op::kCast, .type = type, .args = {value}});
  }
  Expr Identity(Op op, DType type) const {
    return IsFloat(type) ? b_.Intern({.type = type, .real = RealIdentity(op)})
                         : b_.Intern({.type = type, .integer = IntIdentity(op, type)});
  }

  // The least row-major position over `axes` at which `term` is `wanted`; else past them all.
  Expr First(const std::string& suffix, Expr term, Expr wanted, const std::vector<int>& axes) {
    Expr position = kernel_.AxisValue(axes[0]);
    for (size_t i = 1; i < axes.size(); ++i) {
      const Expr rows =
          b_.Apply(Op::kMul, {position, b_.SizeAs(DType::kI64, kernel_.axes[axes[i]].Length())});
      position = b_.Apply(Op::kAdd, {rows, kernel_.AxisValue(axes[i])});
    }
    const int64_t count = Product(kernel_.Extents(axes));
    const DType type = count <= INT32_MAX ? DType::kI32 : DType::kI64;
    const Expr found = b_.Apply(Op::kSelect, {b_.Apply(Op::kEq, {term, wanted}),
                                              Cast(type, position), Identity(Op::kMin, type)});
    return Cast(DType::kI64, Named(suffix, Reduce(Op::kMin, found, axes)));
  }

  int NewAxis(const std::string& name, int64_t extent, std::optional<Formula> length = {}) {
    kernel_.axes.push_back({name, extent, std::move(length)});
    return Count(kernel_.axes) - 1;
  }

  // The extreme, and its position. One pass finds each block's extreme, and then only the first
  // block that has the overall one is read again.
  std::pair<Expr, Expr> ByBlocks(Op op, Expr term, int axis) {
    const Axis whole = kernel_.axes[axis];
    // About twice the root, since a block costs more than a term.
    int64_t size = int64_t{2} << std::bit_width(static_cast<uint64_t>(whole.extent - 1)) / 2;
    if (CrossesRows(kernel_, term, axis)) size = kBlockAcrossRows;
    std::optional<Formula> length;
    if (whole.length) {
      size = std::min(size, kLargestRunTimeBlock);
      length = Formula::Apply(Op::kDiv,
                              Formula::Apply(Op::kAdd, *whole.length, Formula::Constant(size - 1)),
                              Formula::Constant(size));
    }
    const int64_t count = CeilDiv(whole.extent, size);
    const int block = NewAxis(whole.name + "_block", count, length);
    const int inside = NewAxis(whole.name + "_inside", size);

    std::vector<int> axes = term->vars;
    AddUnique(axes, axis);
    const int terms = Temporary("", axes, term);
    const auto term_in = [&](Expr number) {
      std::vector<Expr> indices = kernel_.AxisValues(axes);
      indices[IndexOf(axes, axis)] = b_.AddTerm(kernel_.AxisValue(inside), number, size);
      return b_.Read(terms, indices, Identity(op, term->type));
    };
    const Expr of_block = Named("_blocks", Reduce(op, term_in(kernel_.AxisValue(block)), {inside}));
    const Expr extreme = Extreme(op, of_block, {block});
    const Expr first = b_.Apply(
        Op::kMax, b_.Apply(Op::kMin, First("_block", of_block, extreme, {block}), count - 1), 0);
    return {extreme, b_.AddTerm(First("_first", term_in(first), extreme, {inside}), first, size)};
  }

  Expr Extreme(Op op, Expr term, const std::vector<int>& axes) {
    return Named("_" + std::string(ReductionName(op)), Reduce(op, term, axes));
  }

  Expr WriteOut(Expr node) {
    const Op op = node->reduction();
    const Expr term = node->args[0];
    const std::vector<int> axes = node->folded();
    const int64_t count = kernel_.TermsOf(node);
    if (count <= 1) return b_.Int(0);
    Expr extreme = nullptr;
    Expr position = nullptr;
    if (axes.size() == 1 && count >= kShortestBlockedAxis) {
      std::tie(extreme, position) = ByBlocks(op, term, axes[0]);
    } else {
      extreme = Extreme(op, term, axes);
      position = First("_first", term, extreme, axes);
    }
    // A NaN counts as the identity, and a run-time axis may have no term at all.
    const Expr found = b_.Apply(Op::kAnd, {b_.Apply(Op::kNe, {extreme, Identity(op, term->type)}),
                                           b_.Apply(Op::kLt, position, count)});
    return b_.Apply(Op::kSelect, {found, position, b_.Int(0)});
  }

  Kernel kernel_;
  KernelBuilder b_;
  std::string name_;        // Of the statement being copied.
  std::vector<int> moved_;  // Each source statement's new position.
  std::map<Expr, Expr> copies_;
};

}  // namespace

Kernel WithoutArgReductions(const Kernel& kernel) {
  if (!Contains(Map(kernel.Nodes(), &Node::op), Op::kArgReduce)) return kernel;
  return ArgWriter(kernel).Run(kernel.statements);
}

}  // namespace ugtune
