#include "codegen/build/staged_tile.h"

#include <algorithm>

namespace ugtune {

StagedTile::StagedTile(const NestContext& context, const StagingPlan& staging)
    : context_(context),
      staging_(staging),
      b_(context.builder()),
      routine_(context.launch().routine),
      buffer_(context.launch().NewLocal("tile", staging.type, staging.Elements() * staging.depth)) {
}

Expr StagedTile::ElementAt(const Point& at) const {
  Locals locals;
  for (const TilePiece& piece : staging_.pieces)
    locals[piece.dim] = b_.Sub(at.index.at(piece.dim), Start(piece.dim));
  return Element(locals);
}

Expr StagedTile::Read(const Point& at) const {
  const Expr held = b_.Load(buffer_, staging_.type, ElementAt(at), b_.Bool(true));
  return context_.nest().atom.TakesPairs() ? held : b_.Cast(staging_.value->type, held);
}

StagedTile::Copy StagedTile::MakeCopy() const {
  // The source is walked in its own order, so that its reads are contiguous.
  std::vector<TilePiece> order = staging_.pieces;
  std::ranges::stable_sort(order, std::greater(), [&](const TilePiece& piece) {
    return static_cast<double>(SourceStride(piece)) * static_cast<double>(piece.step);
  });
  return context_.gpu() ? CopyWithAllThreads(order) : Copy{CopyInLoops(order)};
}

int64_t StagedTile::SourceStride(const TilePiece& piece) const {
  const int64_t stride = StrideAlong(context_.program(), staging_.value, piece.dim);
  return stride == 0 ? kScattered : stride;
}

int64_t StagedTile::LocalExtent(const Dim& dim) const {
  return context_.nest().Size(
      [&](const PlacedFactor& f) { return f.dim == dim && f.IsInside(staging_.level); });
}

Expr StagedTile::Start(const Dim& dim) const {
  return context_.Offset(dim, [&](const PlacedFactor& f) { return !f.IsInside(staging_.level); });
}

Expr StagedTile::Element(const Locals& locals) const {
  Expr element = b_.Int(0);
  for (const TilePiece& piece : staging_.pieces) {
    Expr digit = b_.Div(locals.at(piece.dim), piece.step);
    if (piece.step * piece.size < LocalExtent(piece.dim)) digit = b_.Mod(digit, piece.size);
    element = b_.Add(b_.Mul(element, piece.room), digit);
  }
  if (staging_.swizzle > 0) {
    constexpr int kChunks = kBankRowBytes / kChunkBytes;
    const int chunk = kChunkBytes / SizeOf(staging_.type);
    const Expr key =
        b_.Mod(b_.Div(element, staging_.pieces.back().room * staging_.swizzle), kChunks);
    const Expr place = b_.Apply(Op::kXor, {b_.Mod(b_.Div(element, chunk), kChunks), key});
    element =
        b_.Add(b_.Mul(b_.Add(b_.Mul(b_.Div(element, chunk * kChunks), kChunks), place), chunk),
               b_.Mod(element, chunk));
  }
  if (staging_.depth == 1) return element;
  const Expr step =
      context_.Number([&](const PlacedFactor& f) { return f.level == staging_.level - 1; });
  return b_.Add(b_.Mul(b_.Mod(step, staging_.depth), staging_.Elements()), element);
}

void StagedTile::AddDigit(Locals& locals, const TilePiece& piece, Expr digit) const {
  Expr& local = locals.try_emplace(piece.dim, b_.Int(0)).first->second;
  local = b_.Add(local, b_.Mul(digit, piece.step));
}

// Copies one element. Unless the nest needs zeros there, padding gets whatever the operand makes of
// zeros.
Write StagedTile::CopyAt(const Locals& locals, Expr active) const {
  Point at;
  Expr counts = b_.Bool(true);
  for (const PlacedDim& dim : context_.nest().dims) {
    if (!DependsOn(staging_.value, dim.axes)) continue;
    const Expr local = locals.contains(dim.axes) ? locals.at(dim.axes) : b_.Int(0);
    const Expr index = at.index[dim.axes] = b_.Add(Start(dim.axes), local);
    const Expr inside = b_.Less(index, dim.extent);
    at.guard[dim.axes] = b_.And(b_.And(inside, b_.Less(local, LocalExtent(dim.axes))), active);
    if (dim.reduced && context_.nest().pads_with_zeros) counts = b_.And(counts, inside);
  }
  if (const AtomPlan& atom = context_.nest().atom; atom.TakesPairs()) {
    const Expr local = b_.Sub(at.index.at(atom.depth), Start(atom.depth));
    return {buffer_, Element(locals),
            context_.PairAt(staging_.value, at, b_.Less(local, LocalExtent(atom.depth))), active};
  }
  const std::map<Expr, Expr> none;
  const Expr value = context_.ValuesAt(at, none)(staging_.value);
  return {buffer_, Element(locals),
          b_.Cast(staging_.type, b_.Select(counts, value, b_.Number(0, value->type))), active};
}

// The copy of all the values of `lane` as one instruction, if the target has one that fits.
std::optional<Write> StagedTile::Asynchronous(const Write& write, Expr lane) const {
  const Target& target = context_.launch().plan.target;
  const Expr load = write.value;
  const int width = static_cast<int>(lane->range.max) + 1;
  const int bytes = width * SizeOf(load->type);
  if (!target.CopiesAsynchronously() || load->op != Op::kLoad || bytes < 4 || bytes > kChunkBytes)
    return std::nullopt;
  const Space space = routine_.buffers[load->buffer()].space;
  if (space > Space::kWorkspace ||
      (space == Space::kParam && width > 1 && bytes > target.alignment))
    return std::nullopt;
  if (width == 1) return Write{buffer_, write.index, load, write.mask, Write::Kind::kCopy};
  Rewriter first = Substitution(b_, {{lane->var(), b_.Int(0)}});
  const auto is_chunk = [&](Expr index) {
    return Linear::Of(index).Stride(lane->var()) == 1 && first(index)->multiple % width == 0;
  };
  if (!is_chunk(write.index) || !is_chunk(load->index()) || load->mask()->Uses(lane->var()))
    return std::nullopt;
  return Write{buffer_, first(write.index),
               b_.Load(load->buffer(), load->type, first(load->index()), load->mask(), width),
               write.mask, Write::Kind::kCopy};
}

// Just the loads go first: any work on their values would wait for them.
StagedTile::Copy StagedTile::ThroughRegisters(Assign copy) const {
  Expr slot = b_.Int(0);
  for (const Expr var : copy.unrolled) slot = b_.Add(b_.Mul(slot, var->extent()), var);
  Assign loads = {.unrolled = copy.unrolled};
  Rewriter held(b_, [&](Expr node, Rewriter&) -> Expr {
    if (node->op != Op::kLoad) return nullptr;
    const int registers =
        routine_.NewBuffer({"next", node->type, Space::kRegister, slot->range.max + 1});
    loads.writes.push_back({registers, slot, node, b_.Bool(true)});
    return b_.Load(registers, node->type, slot, b_.Bool(true));
  });
  copy.writes[0].value = held(copy.writes[0].value);
  return {{loads}, {copy}};
}

StagedTile::Copy StagedTile::CopyWithAllThreads(const std::vector<TilePiece>& order) const {
  // Outside a pipeline, a thread loads this many chunks before it stores any.
  constexpr int64_t kInFlight = 8;
  int64_t elements = 1;
  for (const TilePiece& piece : order) elements *= piece.size;
  const int64_t width =
      !order.empty() && order.back().size % staging_.width == 0 ? staging_.width : 1;
  const int64_t passes = CeilDiv(elements / width, routine_.threads);
  const int64_t rounds = staging_.depth > 1 ? 1 : CeilDiv(passes, kInFlight);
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
    AddDigit(locals, *piece, piece == order.rbegin() ? b_.Add(b_.Mul(digit, width), lane) : digit);
    rest = b_.Div(rest, chunks);
  }
  Assign copy = {.writes = {CopyAt(locals, b_.Less(chunk, elements / width))},
                 .unrolled = {pass, lane}};
  const std::optional<Write> direct =
      staging_.depth > 1 ? Asynchronous(copy.writes[0], lane) : std::nullopt;
  if (direct) copy = {.writes = {*direct}, .unrolled = {pass}};
  std::erase_if(copy.unrolled, [](Expr var) { return var->IsConst(); });
  if (direct) return {.start = {copy}, .asynchronous = true};
  if (staging_.depth > 1) return ThroughRegisters(copy);
  if (rounds == 1) return {{copy}};
  return {{For{round, b_.Int(0), b_.Int(rounds), false, {copy}}}};
}

Block StagedTile::CopyInLoops(const std::vector<TilePiece>& order) const {
  // Vectors run along the tile's rows. If the source's run another way, a square is transposed.
  const int64_t width = staging_.width;
  Assign copy = {.splits_edges = true};
  Locals locals;
  std::vector<Expr> loops;
  for (const TilePiece& piece : order) {
    const bool is_row =
        piece.dim == staging_.pieces.back().dim && piece.step == staging_.pieces.back().step;
    const bool is_source_row = &piece == &order.back() && SourceStride(piece) == 1;
    const int64_t room = piece.step * piece.size < LocalExtent(piece.dim) ? piece.size : piece.room;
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

}  // namespace ugtune
