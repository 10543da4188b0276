#pragma once

#include <absl/container/flat_hash_map.h>

#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "ir/kernel/kernel.h"
#include "ir/kernel/kernel_builder.h"

namespace ugtune::gradient {

using Axes = std::vector<int>;
using AxisValues = std::map<int, Expr>;

Axes Except(Axes axes, const Axes& others);
// An access's, without its fill.
std::vector<Expr> IndicesOf(Expr access);

// The temporaries of a kernel and of its gradient, from which WriteKernel takes those that it
// needs.
//
// A fold is always the whole value of a temporary, so axes can be replaced in any other value. No
// arithmetic is in f16 or bf16, and a fill is a constant. Names may repeat, and a read may be out
// of range where its value does not matter.
class Draft : public KernelBuilder {
 public:
  // Gives `kernel`, which must outlive it, the declarations of `source`.
  Draft(Kernel& kernel, const Kernel& source);

  Kernel& kernel() const { return kernel_; }
  Expr Var(int axis) const { return kernel_.AxisValue(axis); }
  Formula AxisLength(int axis) const { return kernel_.axes[axis].Length(); }
  Expr Length(const Formula& length) const { return SizeAs(DType::kI64, length); }
  int NewAxis(std::string name, const Formula& length);
  // An axis as long as `axis` that is not `taken`: itself, if it can be.
  int Twin(int axis, const Axes& taken);
  std::vector<Formula> ShapeOf(Expr access) const;

  // These leave out what changes nothing, and move signs outwards.
  Expr Number(double value, DType type) const;
  Expr Bool(bool value) const { return Number(value ? 1 : 0, DType::kBool); }
  Expr Cast(DType type, Expr value) const;
  Expr Wide(Expr value) const;  // An f32 for an f16 or bf16.
  Expr Neg(Expr a) const;
  Expr Add(Expr a, Expr b) const;
  Expr Sub(Expr a, Expr b) const;
  Expr Mul(Expr a, Expr b) const;
  Expr Div(Expr a, Expr b) const;
  Expr Not(Expr test) const;
  Expr All(const std::vector<Expr>& tests) const;
  Expr Select(Expr test, Expr a, Expr b) const;
  // `value`, or 0.
  Expr Where(Expr test, Expr value) const { return Select(test, value, Zero(value->type)); }

  // Each gives a read of a new temporary. One that is `minor` may be written where it is read.
  Expr Define(std::string name, Axes axes, Expr value, bool minor = false);
  Expr Fold(std::string name, Op op, Op reduction, Expr term, const Axes& over);
  // Likewise, but these make none if they can.
  Expr Named(std::string name, Expr value);
  Expr Sum(const std::string& name, Expr term, const Axes& over);
  Expr Any(const std::string& name, Expr test, const Axes& over);
  // A read of the first temporary that holds just this value, or else the value.
  Expr Known(Expr value) const;
  bool IsMinor(int temporary) const { return minor_.contains(temporary); }
  Expr ValueOf(int temporary) const { return kernel_.statements[temporary].value; }

  Expr Rebuilt(Expr like, std::vector<Expr> args) const;
  // Where `rule` gives a node's replacement, that is used as it is.
  Expr Rewritten(Expr root, const std::function<Expr(Expr)>& rule) const;
  Expr Substituted(Expr value, const AxisValues& values) const;
  // What a read gives where it is in range. Null for a scan.
  Expr Inlined(Expr read);

  // Those of the tests 0 <= index and index < length that may fail.
  std::vector<Expr> RangeTests(Expr index, const Formula& length) const;
  std::vector<Expr> RangeTests(Expr access) const;

  // True if there are more points than any buffer has elements.
  bool IsLarge(const Axes& axes) const { return Product(kernel_.Extents(axes)) > largest_buffer_; }

 private:
  Kernel& kernel_;
  int64_t largest_buffer_ = 1;
  std::map<int, Axes> twins_;
  std::set<int> minor_;
  absl::flat_hash_map<Expr, Expr> known_;
};

// Whether 0 <= index, and whether index < length, wherever the index's axes have a point.
std::pair<bool, bool> ProvenEnds(const Kernel& kernel, Expr index, const Formula& length);

}  // namespace ugtune::gradient
