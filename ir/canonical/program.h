#pragma once

#include <memory>
#include <string>
#include <vector>

#include "ir/expr/builder.h"
#include "ir/kernel/kernel.h"

namespace ugtune {

struct Store {
  int param = 0;
  Expr index = nullptr;  // Flat. Unless it scatters, each point has an element of its own.
  Expr value = nullptr;
  Expr mask = nullptr;        // False where a scatter's index is out of range.
  bool scatters = false;      // It then has its stage to itself.
  bool adds = false;          // `value`, in the compute type, is added to the element.
  std::vector<Expr> indices;  // A scatter's, one for each dimension of its parameter.

  std::vector<Expr> Roots() const;
};

// A temporary (with a `value`), or the outputs that are written over one set of axes.
struct Stage {
  std::string name;
  std::vector<int> axes;  // Ascending. A temporary has one dimension for each.
  Expr value = nullptr;
  // If these are not empty, the temporary is `value` folded over them with `reduction`.
  std::vector<int> reduced;
  Op reduction = Op::kAdd;
  int scanned = -1;  // One of `axes`, if each element is `value` folded up to it along that.
  // The old contents of a buffer that is updated in place. It must be stored, before the update.
  bool snapshot = false;
  std::vector<Store> stores;
  // Not 0 for a reduction in `recompute`, which shares a launch with its readers. Two with
  // different numbers stay apart, even if they are equal.
  int recomputed = 0;

  bool IsTemporary() const { return value != nullptr; }
  bool IsScan() const { return scanned >= 0; }
  bool Scatters() const { return !stores.empty() && stores[0].scatters; }
  bool IsInlinable() const { return IsTemporary() && reduced.empty() && !IsScan() && !snapshot; }
  // Every expression in it.
  std::vector<Expr> Roots() const;
  void Rewrite(Rewriter& rewriter);
};

// A kernel in canonical form: what the cache identifies and what a Schedule refers to.
//
// Each reduction is a stage. Other temporaries are inlined, except for costly values that several
// stages need. Axes belong to the whole program, so a stage usually reads a temporary at exactly
// that temporary's own axes. No axis is shorter than 2, and no two are contiguous everywhere.
// Loads are flat. Values have compute types; storage types appear only around a kCast.
// Names are the caller's, and play no part in the key.
struct Program {
  std::string name;
  std::vector<Param> params;   // Those in use, in order of first use.
  std::vector<int> positions;  // For each, its position among the caller's.
  std::vector<Size> sizes;     // As the caller declared them.
  std::vector<Axis> axes;
  std::vector<Stage> stages;   // Each reads only earlier ones.
  std::string key;             // SHA-256.
  bool deterministic = false;  // As the Kernel's, if the order of a scatter's terms can show.
  std::shared_ptr<Builder> builder = std::make_shared<Builder>();

  int64_t Points(const std::vector<int>& axis_ids) const;  // At most.
  int64_t TypicalPoints(const std::vector<int>& axis_ids) const;
  Expr LengthOf(int axis) const { return axes[axis].Length().ToExpr(*builder, sizes); }
  // True if a kRead's index for `axis` is that axis itself.
  bool ReadsAlong(Expr read, int axis) const;
  // True if that holds for every axis of the temporary.
  bool ReadsInPlace(Expr read) const;
  // The offset of a kLoad, or of a kRead if its temporary is stored dense, as a sum.
  Linear Offset(Expr access) const;
  void Rewrite(Rewriter& rewriter) {
    for (Stage& stage : stages) stage.Rewrite(rewriter);
  }
  std::vector<Expr> Roots() const;

  // True if `index` is an axis that is as long as `like`, at every size.
  bool IsAxisLike(Expr index, const Axis& like) const;
  // The first axis as long as `like` that is not `taken`, which it joins; a new one if there is
  // none. Reusing axes makes equal values equal nodes.
  int TakeAxis(const Axis& like, std::vector<int>& taken);
  // The stage of the outputs over these axes. A new one gets this name.
  Stage& OutputsOver(const std::vector<int>& axis_ids, const std::string& stage_name);
};

enum class Form {
  kCanonical,
  // Keeps the source's own axes, reductions and order, which a schedule file may refer to.
  kAsWritten,
};

Program Canonicalize(const Kernel& kernel, Form form = Form::kCanonical);

// The program with each run-time size at its typical value, for estimates. Ids stay as they are.
Program AtTypicalSizes(const Program& program);

// The same for kernels that differ only in sizes, whose searches can then seed each other.
std::string FamilyOf(const Program& program);

// What a kernel must do whatever its schedule: a multiply-add counts 2, and each element touched
// counts once in each direction. Run-time sizes count as typical.
struct Work {
  double flops = 0;
  double bytes = 0;
  double footprint = 0;  // As `bytes`, but an element that is read and written counts once.
};
Work WorkOf(const Program& program);

}  // namespace ugtune
