#include <algorithm>

#include "codegen/nest_context.h"

namespace ugtune {
namespace {

class Stager {
 public:
  Stager(const NestContext& context, const StagingPlan& staging)
      : context_(context),
        staging_(staging),
        b_(context.builder()),
        routine_(context.launch().routine),
        buffer_(
            context.launch().NewLocal("tile", staging.value->type, ElementsOf(staging.pieces))) {}

  StagedOperand Run() {
    Locals locals;
    for (const TilePiece& piece : staging_.pieces) {
      locals[piece.dim] = context_.Offset(
          piece.dim, [&](const PlacedFactor& f) { return f.IsInside(staging_.level); });
    }
    // The source is walked in its own order, so that its reads are contiguous.
    std::vector<TilePiece> order = staging_.pieces;
    std::ranges::stable_sort(order, std::greater(), [&](const TilePiece& piece) {
      return static_cast<double>(SourceStride(piece)) * static_cast<double>(piece.step);
    });
    return {context_.gpu() ? CopyWithAllThreads(order) : CopyInLoops(order),
            b_.Load(buffer_, staging_.value->type, Element(locals), b_.Bool(true))};
  }

 private:
  // For each dim of the tile, the distance from the tile's start.
  using Locals = std::map<Dim, Expr>;

  int64_t SourceStride(const TilePiece& piece) const {
    const int64_t stride = StrideAlong(context_.program(), staging_.value, piece.dim);
    return stride == 0 ? kScattered : stride;
  }

  int64_t LocalExtent(const Dim& dim) const {
    return context_.nest().Size(
        [&](const PlacedFactor& f) { return f.dim == dim && f.IsInside(staging_.level); });
  }

  Expr Element(const Locals& locals) const {
    Expr element = b_.Int(0);
    for (const TilePiece& piece : staging_.pieces) {
      Expr digit = b_.Div(locals.at(piece.dim), piece.step);
      if (piece.step * piece.size < LocalExtent(piece.dim)) digit = b_.Mod(digit, piece.size);
      element = b_.Add(b_.Mul(element, piece.room), digit);
    }
    return element;
  }

  // Copies one element. Padding gets whatever the operand makes of zeros; it is never used.
  Write CopyAt(const Locals& locals, Expr active) const {
    Point at;
    for (const PlacedDim& dim : context_.nest().dims) {
      if (!DependsOn(staging_.value, dim.axes)) continue;
      const Expr local = locals.contains(dim.axes) ? locals.at(dim.axes) : b_.Int(0);
      const Expr start = context_.Offset(
          dim.axes, [&](const PlacedFactor& f) { return !f.IsInside(staging_.level); });
      const Expr index = b_.Add(start, local);
      at.index[dim.axes] = index;
      at.guard[dim.axes] =
          b_.And(b_.And(b_.Less(index, dim.extent), b_.Less(local, LocalExtent(dim.axes))), active);
    }
    const std::map<Expr, Expr> none;
    return {buffer_, Element(locals), context_.ValuesAt(at, none)(staging_.value), active};
  }

  void AddDigit(Locals& locals, const TilePiece& piece, Expr digit) const {
    Expr& local = locals.try_emplace(piece.dim, b_.Int(0)).first->second;
    local = b_.Add(local, b_.Mul(digit, piece.step));
  }

  Block CopyWithAllThreads(const std::vector<TilePiece>& order) const {
    // A thread loads this many chunks before it stores any.
    constexpr int64_t kInFlight = 8;
    int64_t elements = 1;
    for (const TilePiece& piece : order) elements *= piece.size;
    const int64_t width =
        !order.empty() && order.back().size % staging_.width == 0 ? staging_.width : 1;
    const int64_t passes = CeilDiv(elements / width, routine_.threads);
    const int64_t rounds = CeilDiv(passes, kInFlight);
    const Expr round = routine_.NewVar("round", rounds);
    const Expr pass = routine_.NewVar("pass", CeilDiv(passes, rounds));
    const Expr lane = routine_.NewVar("element", width);
    const Expr chunk =
        b_.Add(b_.Mul(b_.Add(b_.Mul(round, CeilDiv(passes, rounds)), pass), routine_.threads),
               routine_.thread);

    Locals locals;
    Expr rest = chunk;
    for (auto piece = order.rbegin(); piece != order.rend(); ++piece) {
      const int64_t chunks = piece == order.rbegin() ? piece->size / width : piece->size;
      const Expr digit = piece + 1 == order.rend() ? rest : b_.Mod(rest, chunks);
      AddDigit(locals, *piece,
               piece == order.rbegin() ? b_.Add(b_.Mul(digit, width), lane) : digit);
      rest = b_.Div(rest, chunks);
    }
    Assign copy = {.writes = {CopyAt(locals, b_.Less(chunk, elements / width))},
                   .unrolled = {pass, lane}};
    std::erase_if(copy.unrolled, [](Expr var) { return var->IsConst(); });
    if (rounds == 1) return {copy};
    return {For{round, b_.Int(0), b_.Int(rounds), false, {copy}}};
  }

  Block CopyInLoops(const std::vector<TilePiece>& order) const {
    // Vectors run along the tile's rows. If the source's run another way, a square is transposed.
    const int64_t width = staging_.width;
    Assign copy = {.splits_edges = true};
    Locals locals;
    std::vector<Expr> loops;
    for (const TilePiece& piece : order) {
      const bool is_row = piece.dim == staging_.pieces.back().dim && piece.step == 1;
      const bool is_source_row = &piece == &order.back() && SourceStride(piece) == 1;
      const int64_t room =
          piece.step * piece.size < LocalExtent(piece.dim) ? piece.size : piece.room;
      const bool whole = width > 1 && RoundUp(piece.size, width) <= room;
      Expr inner = b_.Int(0);
      if (whole && is_row) {
        inner = copy.lane = routine_.NewVar("element", width);
        routine_.vector_vars.push_back(inner);
      } else if (whole && is_source_row) {
        inner = routine_.NewVar("column", width);
        copy.unrolled.push_back(inner);
      }
      const int64_t inner_size = inner->range.max + 1;
      loops.push_back(routine_.NewVar("copy", CeilDiv(piece.size, inner_size)));
      AddDigit(locals, piece, b_.Add(b_.Mul(loops.back(), inner_size), inner));
    }
    copy.writes = {CopyAt(locals, b_.Bool(true))};
    Block block = {copy};
    // The shortest loops, such as a convolution's window, are written out so that masks fold.
    int64_t copies = 1;
    for (auto var = loops.rbegin(); var != loops.rend(); ++var) {
      if ((*var)->IsConst()) continue;
      copies = Product({copies, (*var)->integer});
      block = {For{*var, b_.Int(0), b_.Int((*var)->integer), copies <= 4 && copy.unrolled.empty(),
                   std::move(block)}};
    }
    return block;
  }

  const NestContext& context_;
  const StagingPlan& staging_;
  Builder& b_;
  Routine& routine_;
  int buffer_;
};

}  // namespace

StagedOperand StageOperand(const NestContext& context, const StagingPlan& staging) {
  return Stager(context, staging).Run();
}

}  // namespace ugtune
