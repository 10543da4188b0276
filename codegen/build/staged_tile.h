#pragma once

#include <map>
#include <vector>

#include "codegen/build/nest_context.h"

namespace ugtune {

// A staged operand's buffer, and the statements that fill it.
class StagedTile {
 public:
  StagedTile(const NestContext& context, const StagingPlan& staging);

  const StagingPlan& plan() const { return staging_; }
  int buffer() const { return buffer_; }
  Expr ElementAt(const Point& at) const;
  // The operand's value, or for a dot atom its pair.
  Expr Read(const Point& at) const;

  // Both are in terms of the step that they fetch. In a pipeline, other work goes between them, and
  // the start is either asynchronous or loads into registers.
  struct Copy {
    Block start;
    Block finish;
    bool asynchronous = false;
  };
  Copy MakeCopy() const;

 private:
  // For each dim of the tile, the distance from the tile's start.
  using Locals = std::map<Dim, Expr>;

  int64_t SourceStride(const TilePiece& piece) const;
  int64_t LocalExtent(const Dim& dim) const;
  Expr Start(const Dim& dim) const;
  Expr Element(const Locals& locals) const;
  void AddDigit(Locals& locals, const TilePiece& piece, Expr digit) const;
  Write CopyAt(const Locals& locals, Expr active) const;
  std::optional<Write> Asynchronous(const Write& write, Expr lane) const;
  Copy ThroughRegisters(Assign copy) const;
  Copy CopyWithAllThreads(const std::vector<TilePiece>& order) const;
  Block CopyInLoops(const std::vector<TilePiece>& order) const;

  const NestContext& context_;
  const StagingPlan& staging_;
  Builder& b_;
  Routine& routine_;
  int buffer_;
};

}  // namespace ugtune
