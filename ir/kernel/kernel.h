#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/util.h"
#include "ir/expr/expr.h"
#include "ir/expr/formula.h"
#include "ir/kernel/limits.h"

namespace ugtune {

struct Param {
  std::string name;
  DType type = DType::kF32;
  std::vector<int64_t> shape;  // Upper bounds, for the dimensions in `lengths`.
  bool scalar = false;
  bool input = false;
  bool output = false;
  double low = 0;  // Test inputs are drawn from [low, high).
  double high = 0;
  std::map<int, Formula> lengths;  // The dimensions that are known only at run time.
  std::vector<Formula> strides;    // In elements. Empty if it is dense, at its actual shape.
  // For `in 0..T`. `low` and `high` are then their values at the typical sizes.
  std::optional<Formula> low_formula;
  std::optional<Formula> high_formula;
  bool constant = false;  // An input buffer of a fixed shape, which does not change once bound.

  Formula Length(int dim) const;
  std::vector<Formula> Strides() const;  // The dense ones too.
  int64_t elements() const { return Product(shape); }
  int64_t bytes() const { return elements() * SizeOf(type); }
  void UseDefaultRange();
};

struct Axis {
  std::string name;
  int64_t extent = 0;  // An upper bound, if there is a `length`.
  std::optional<Formula> length;

  Formula Length() const { return length.value_or(Formula::Constant(extent)); }
};

// The elements offset + sum of strides[i] * point[i], for the points below `extents`.
struct Strided {
  std::vector<int64_t> extents;
  std::vector<int64_t> strides;
  int64_t offset = 0;

  int64_t count() const { return Product(extents); }
  Interval Span() const;
  int64_t ElementAt(const std::vector<int64_t>& point) const;
  // The dimensions longer than 1, by falling size of stride.
  std::vector<int> Significance() const;
  // True if each stride steps over all the smaller ones, which proves the elements distinct.
  bool IsNested() const;
  // The point that gives `element`, if any. Needs IsNested.
  std::optional<std::vector<int64_t>> PointOf(int64_t element) const;
  // True only if the two provably share no element.
  bool DisjointFrom(const Strided& other) const;
  bool operator==(const Strided&) const = default;
};

// Defines a temporary, or writes an output.
struct Statement {
  std::string name;
  std::vector<int> axes;
  Expr value = nullptr;
  // For an output: the parameter, its indices as written, and the flat elements that they give.
  int output = -1;
  std::vector<Expr> indices;
  Strided written;
  // An index is from data, or terms may meet. `written` then has just the extents of its axes.
  bool scatters = false;
  bool adds = false;  // It is `+=`, which always scatters.

  bool WritesAny() const { return output >= 0 && written.count() > 0; }
};

// A kernel as it was received: typed and proven safe, but not simplified. A kVar's id is a
// position in `axes`, a kLoad's or kScalar's in `params`, and a kRead's in `statements`.
struct Kernel {
  std::string name;
  std::vector<Param> params;
  std::vector<Size> sizes;
  std::vector<Axis> axes;
  std::vector<Statement> statements;
  bool open_ended = false;     // As in the API's Signature.
  bool deterministic = false;  // A `+=` of floats must add in the same order on every run.
  std::shared_ptr<ExprPool> pool = std::make_shared<ExprPool>();

  std::vector<int64_t> Extents(const std::vector<int>& axis_ids) const;
  int64_t TermsOf(Expr reduction) const { return Product(Extents(reduction->folded())); }
  // The dimensions of what a kLoad or kRead accesses.
  std::vector<int64_t> ShapeOf(Expr access) const;
  // True if each index of a kRead is the temporary's own axis.
  bool ReadsInPlace(Expr read) const;
  // Those of all the values, and of the indices of scatters, operands first.
  std::vector<Expr> Nodes() const;
  // A run-time axis has its least length in `ints`, for the ranges of its reductions.
  Expr AxisValue(int axis) const;
  std::vector<Expr> AxisValues(const std::vector<int>& axis_ids) const;
  // True if no element of this output keeps its value, at any size.
  bool WritesAllOf(int param) const;
};

// The kernel in the notation. It parses back to the same meaning, but for its layouts.
std::string PrintKernel(const Kernel& kernel);

}  // namespace ugtune
