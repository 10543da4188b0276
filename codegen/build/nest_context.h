#pragma once

#include <functional>
#include <map>
#include <vector>

#include "codegen/loops/loops.h"
#include "codegen/plan/plan.h"

namespace ugtune {

// What the nests of one launch share while it is being built.
struct LaunchContext {
  const Plan& plan;
  const LaunchPlan& launch;
  Routine routine;
  std::map<const Memory*, int> buffers;
  std::map<Dim, Expr> carry_vars;

  // The routine's buffer for a part of the plan.
  int BufferFor(const Memory& memory);
};

// A place in a nest's iteration space, in terms of loop variables.
struct Point {
  std::map<Dim, Expr> index;
  bool in_fragment = false;  // Of a factor of a matrix instruction.
};

// A write to what `load` reads.
inline Write Into(Builder& builder, Expr load, Expr value) {
  return {load->buffer(), load->index(), value, builder.Bool(true)};
}
// What folds a term into an accumulator. That is never NaN, so a cheaper `min` or `max` will do.
Op FoldOperator(Op reduction, DType type);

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
  // Which of a tile's `depth` places this step uses.
  Expr SlotOf(const StagingPlan& tile) const;
  // The chosen factors as the digits of one number. A grid factor counts just its live values.
  Expr Number(const FactorTest& chosen) const;
  // What the chosen factors add to the index of `dim`.
  Expr Offset(const Dim& dim, const FactorTest& chosen) const;
  // The first step of a serial loop and the one after its last: see Domain.
  std::pair<Expr, Expr> StepsOf(const PlacedFactor& loop) const {
    return StepsOf(loop, loop.level);
  }
  // The same, for all the steps of the loops around it from `level` on.
  std::pair<Expr, Expr> StepsOf(const PlacedFactor& loop, int level) const;
  // False where `at` lies outside the domain of one of these axes.
  Expr GuardOf(const Point& at, const std::vector<int>& axes) const;
  Expr GuardOf(const std::vector<int>& axes) const { return GuardOf(point_, axes); }
  // The point at which the nest's innermost statements stand.
  const Point& point() const { return point_; }
  // True in the threads that have distinct work, and in which the chosen factors are 0.
  Expr IsLeader(const FactorTest& chosen) const;
  // `writes`, for the whole register tile, or for its parallel factors only.
  Assign OverTile(std::vector<Write> writes, bool with_reduced) const;
  // A load from new registers, one for each value of the chosen factors.
  Expr Registers(const std::string& name, DType type, const FactorTest& tile) const;

  // Evaluates program expressions at `at`. Nodes in `known` are replaced instead.
  Rewriter ValuesAt(const Point& at, const std::map<Expr, Expr>& known) const;
  Expr ValueAt(const Point& at, Expr value) const { return ValuesAt(at, {})(value); }
  // A dot's factor, with its offset, from `at` on along the depth, as a u32. Zeros in the padding.
  Expr GroupAt(Expr factor, const Point& at) const;
  // A load of the value at `at`, or of its word.
  Expr ReadPacked(const PackedValue& packed, const Point& at) const;
  Expr AxisAt(const Point& at, int axis) const;
  std::vector<Expr> IndicesOf(const std::vector<int>& axes) const;  // At the nest's point.
  // The element of a temporary's buffer, given an index for each of its axes.
  Expr ElementOf(int stage, const std::vector<Expr>& indices, const Point& at) const;
  Expr DenseOffset(const std::vector<int>& axes, const std::vector<Expr>& indices) const;
  Expr PointsOf(const std::vector<int>& axes) const;  // In a call.
  int BufferOf(int stage) const { return launch_.BufferFor(launch_.plan.temporaries[stage]); }
  // The buffer of a stage's partial results, and its element for one part at the nest's point.
  int PartsOf(int stage) const { return launch_.BufferFor(launch_.plan.temporaries[stage].parts); }
  Expr PartElement(int stage, Expr part) const;

 private:
  Expr FragmentRegister(const NestPlan& writer, const std::vector<int>& axes,
                        const Point& at) const;
  Expr ReadTemporary(Expr read, const Point& at, Rewriter& values) const;
  Expr ReadParam(Expr load, const Point& at, Rewriter& values) const;
  Expr LiveSize(const PlacedFactor& factor) const;
  Expr GridDigit(const PlacedFactor& factor) const;
  void FindPoint();
  Expr EndOf(const Domain& domain) const { return ends_[&domain - nest_.domains.data()]; }
  Expr LeastOf(Expr sum, const PlacedFactor& loop, int level) const;
  Expr LeastFromData(Expr sum, const PlacedFactor& loop, int level) const;

  LaunchContext& launch_;
  const NestPlan& nest_;
  std::vector<Expr> digits_;
  std::vector<Expr> slots_;  // By ring.
  Point point_;
  std::vector<Expr> ends_;     // By domain: the index after its last.
  Expr first_ = nullptr;       // Of the window, if it has one.
  std::vector<Expr> assumed_;  // The tests of a window, which its guard stands for.
};

// A nest with a carry factor gives that loop, and what goes around it. Any other has just `before`.
struct NestParts {
  Block before;
  For loop;
  Block after;
  std::vector<Ring> rings;  // They have no body yet, and go around the loop.
};
Block InRings(std::vector<Ring> rings, Block body);
NestParts BuildNest(LaunchContext& launch, const NestPlan& nest);

}  // namespace ugtune
