#pragma once

#include <map>

#include "codegen/build/nest_context.h"

namespace ugtune {

// A staged operand's buffer, and the copy that fills it.
class StagedTile {
 public:
  StagedTile(const NestContext& context, const StagingPlan& staging);

  const StagingPlan& plan() const { return staging_; }
  // The operand's value, or for a dot atom its pair.
  Expr Read(const Point& at) const;
  Copy MakeCopy() const;

 private:
  // For each dim of the tile, the distance from the tile's start.
  using Locals = std::map<Dim, Expr>;

  int64_t SourceStride(const TilePiece& piece) const;
  int64_t LocalExtent(const Dim& dim) const;
  Expr Start(const Dim& dim) const;
  Expr Element(const Locals& locals) const;
  Copy::Run RunOf(const TilePiece& piece, bool last) const;
  Expr ValueAt(const Locals& locals) const;

  const NestContext& context_;
  const StagingPlan& staging_;
  Builder& b_;
  int buffer_;
};

}  // namespace ugtune
