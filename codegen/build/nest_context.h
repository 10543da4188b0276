#pragma once

#include <functional>
#include <map>
#include <vector>

#include "codegen/loops/loops.h"
#include "codegen/plan/plan.h"

namespace ugtune {

// Where the kernel's temporaries and partial results lie in the workspace, by stage.
struct Workspace {
  std::map<int, Buffer> temporaries;
  std::map<int, Buffer> parts;
  int64_t bytes = 0;
};

// What the nests of one launch share while it is being built.
struct LaunchContext {
  const Plan& plan;
  const LaunchPlan& launch;
  const Workspace& workspace;
  Routine routine;
  std::map<int, int> buffer_of_stage;
  std::map<int, int> parts_of_stage;
  std::map<Dim, Expr> carry_vars;

  int NewLocal(const std::string& name, DType type, int64_t elements);
  // The buffer of a reduction's partial results.
  int PartsOf(int stage);
};

// A place in a nest's iteration space, in terms of loop variables.
struct Point {
  std::map<Dim, Expr> index;
  std::map<Dim, Expr> guard;  // False in the padding.
  bool in_fragment = false;   // Of a factor of a matrix instruction.
};

using FactorTest = std::function<bool(const PlacedFactor&)>;

// Gives each factor of a nest its variable or thread digit, and turns the program's expressions
// into expressions over those and over buffers.
class NestContext {
 public:
  NestContext(LaunchContext& launch, const NestPlan& nest);

  LaunchContext& launch() const { return launch_; }
  const NestPlan& nest() const { return nest_; }
  const Program& program() const { return launch_.plan.program; }
  Builder& builder() const { return *launch_.routine.builder; }
  bool gpu() const { return launch_.plan.target.gpu; }

  Expr Digit(const PlacedFactor& factor) const { return digits_[&factor - nest_.factors.data()]; }
  // The chosen factors as the digits of one number.
  Expr Number(const FactorTest& chosen) const;
  // What the chosen factors add to the index of `dim`.
  Expr Offset(const Dim& dim, const FactorTest& chosen) const;
  // The first step of a serial loop and the one after its last. It leaves out those that lie in the
  // padding or outside the live region, but always has one.
  std::pair<Expr, Expr> StepsOf(const PlacedFactor& loop) const;
  // For a test on the program's axes, as the `varying` factors take all their values. The first may
  // be false, and the second true, in doubt.
  Expr HoldsThroughout(Expr test, const FactorTest& varying) const;
  Expr HoldsAnywhere(Expr test, const FactorTest& varying) const;
  // The point at which the nest's innermost statements stand.
  const Point& point() const { return point_; }
  // The same, but with `distance` in place of what the `replaced` factors add to `dim`.
  Point Moved(Point at, const Dim& dim, const FactorTest& replaced, Expr distance) const;
  // True in the threads that have distinct work, and in which the chosen factors are 0.
  Expr IsLeader(const FactorTest& chosen) const;
  // `writes`, for the whole register tile, or for its parallel factors only.
  Assign OverTile(std::vector<Write> writes, bool with_reduced) const;

  // Evaluates program expressions at `at`. Nodes in `known` are replaced instead.
  Rewriter ValuesAt(const Point& at, const std::map<Expr, Expr>& known) const;
  // A factor of a dot atom at `at` and one step deeper, as two bf16 in a u32. Zeros in the padding.
  Expr PairAt(Expr operand, const Point& at, Expr active) const;
  Expr AxisAt(const Point& at, int axis) const;
  std::vector<Expr> IndicesOf(const std::vector<int>& axes) const;  // At the nest's point.
  Expr GuardOf(const Point& at, const std::vector<int>& axes) const;
  // The element of a temporary's buffer, given an index for each of its axes.
  Expr ElementOf(int stage, const std::vector<Expr>& indices, const Point& at) const;
  Expr DenseOffset(const std::vector<int>& axes, const std::vector<Expr>& indices) const;
  int BufferOf(int stage) const;

 private:
  // The least or greatest value of `left - right`, for a test `left < right`. Null if unknown.
  Expr Extreme(Expr test, const FactorTest& varying, bool greatest) const;
  Expr FragmentRegister(const NestPlan& writer, const std::vector<int>& axes,
                        const Point& at) const;
  Expr ReadTemporary(Expr read, const Point& at, Rewriter& values) const;

  LaunchContext& launch_;
  const NestPlan& nest_;
  std::vector<Expr> digits_;
  Point point_;
};

// A nest with a carry factor gives that loop, and what goes around it. Any other has just `before`.
struct NestParts {
  Block before;
  For loop;
  Block after;
};
NestParts BuildNest(LaunchContext& launch, const NestPlan& nest);

}  // namespace ugtune
