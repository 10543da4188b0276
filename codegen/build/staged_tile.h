#pragma once

#include <map>

#include "codegen/build/nest_context.h"

namespace ugtune {

// A staged operand's buffer, and the copy that fills it.
class StagedTile {
 public:
  StagedTile(const NestContext& context, const StagingPlan& staging);

  const StagingPlan& plan() const { return staging_; }
  // The operand's value, or for a dot its group.
  Expr Read(const Point& at) const;
  // Where `at` lies, if a warpgroup takes the tile as it is.
  Mma::Panels PanelsAt(const Point& at) const;

  bool IsCopiedByThreadsAt(int level) const { return staging_.level == level && !staging_.bulk; }
  Copy MakeCopy() const;
  std::vector<Ring::Box> MakeBoxes() const;

 private:
  // For each dim of the tile, the distance from the tile's start.
  using Locals = std::map<Dim, Expr>;

  int64_t SourceStride(const TilePiece& piece) const;
  int64_t LocalExtent(const Dim& dim) const;
  Expr LiveEnd(const TilePiece& piece) const;
  Expr Start(const Dim& dim) const;
  Locals LocalsAt(const Point& at) const;
  Expr Element(const Locals& locals, bool swizzled = true) const;
  Expr Swizzled(Expr element) const;
  bool IsQuads(const TilePiece& piece) const;
  Copy::Run RunOf(const TilePiece& piece, bool last) const;
  Expr ValueAt(const Locals& locals) const;

  const NestContext& context_;
  const StagingPlan& staging_;
  Builder& b_;
  int buffer_;
};

}  // namespace ugtune
