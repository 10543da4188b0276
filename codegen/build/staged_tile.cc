#include "codegen/build/staged_tile.h"

#include <algorithm>

namespace ugtune {

StagedTile::StagedTile(const NestContext& context, const StagingPlan& staging)
    : context_(context),
      staging_(staging),
      b_(context.builder()),
      buffer_(context.launch().BufferFor(staging.memory)) {
  if (staging.panels > 0)
    context.launch().routine.buffers[buffer_].alignment = kPanelRows * staging.panels;
}

StagedTile::Locals StagedTile::LocalsAt(const Point& at) const {
  Locals locals;
  for (const TilePiece& piece : staging_.pieces)
    locals[piece.dim] = b_.Sub(at.index.at(piece.dim), Start(piece.dim));
  return locals;
}

Mma::Panels StagedTile::PanelsAt(const Point& at) const {
  if (!context_.nest().WarpgroupsRead(staging_)) return {};
  return {staging_.panels, staging_.Across().size * staging_.pieces.back().size,
          Element(LocalsAt(at), /*swizzled=*/false)};
}

Expr StagedTile::Read(const Point& at) const {
  const Expr held = b_.Load(buffer_, staging_.type, Element(LocalsAt(at)));
  return context_.nest().atom.TakesWords() ? held : b_.Cast(staging_.value->type, held);
}

Copy StagedTile::MakeCopy() const {
  // The source is walked in its own order, so that its reads are contiguous.
  std::vector<TilePiece> order = staging_.pieces;
  const auto is_packed = [&](Expr node) { return context_.nest().Packed(node) != nullptr; };
  if (std::ranges::none_of(Reachable({staging_.value}), is_packed)) {
    std::ranges::stable_sort(order, std::greater(), [&](const TilePiece& piece) {
      return static_cast<double>(SourceStride(piece)) * static_cast<double>(piece.step);
    });
  }
  Copy copy = {.width = staging_.width, .in_pipeline = staging_.depth > 1};
  Locals locals;
  for (const Domain& domain : context_.nest().domains) locals[domain.axes] = b_.Int(0);
  for (const TilePiece& piece : order) {
    const Copy::Run run = RunOf(piece, &piece == &order.back());
    const bool exact = run == Copy::Run::kNeither || IsQuads(piece);
    const int64_t size = RoundUp(piece.size, exact ? 1 : staging_.width);
    const Expr var = context_.launch().routine.NewVar("copy", size);
    copy.digits.push_back({var, run, LiveEnd(piece)});
    locals[piece.dim] = b_.Add(locals[piece.dim], b_.Mul(var, piece.step));
  }
  copy.write = {buffer_, Element(locals), ValueAt(locals), b_.Bool(true)};
  return copy;
}

std::vector<Ring::Box> StagedTile::MakeBoxes() const {
  Routine& routine = context_.launch().routine;
  const auto& [access, map, others] = staging_.source;
  const int source =
      access->op == Op::kLoad ? access->buffer() : context_.BufferOf(access->temporary());
  const int id = routine.NewBuffer({"map", map.type, Space::kTensorMap});
  routine.maps[id] = {map, source};
  Point corner;
  for (const Domain& domain : context_.nest().domains)
    corner.index[domain.axes] = Start(domain.axes);
  Linear third = {.constant = others.constant};
  for (const auto& [term, step] : others.terms)
    third.Add(Linear::Of(context_.ValueAt(corner, term)), step);

  const Dim& along = staging_.rows;
  const Dim& across = staging_.Across().dim;
  std::vector<Ring::Box> boxes;
  for (int64_t x = 0; x < LocalExtent(along); x += map.dimensions[0].box) {
    for (int64_t y = 0; y < LocalExtent(across); y += map.dimensions[1].box) {
      std::vector<Expr> at = {b_.Add(Start(along), x), b_.Add(Start(across), y), b_.Sum(third)};
      at.resize(map.dimensions.size());
      boxes.push_back({id, at, buffer_, Element({{along, b_.Int(x)}, {across, b_.Int(y)}})});
    }
  }
  return boxes;
}

int64_t StagedTile::SourceStride(const TilePiece& piece) const {
  if (context_.gpu()) return MainStride(context_.program(), staging_.value, piece.dim);
  const int64_t stride = StrideAlong(context_.program(), staging_.value, piece.dim);
  return stride == 0 ? kScattered : stride;
}

int64_t StagedTile::LocalExtent(const Dim& dim) const {
  return context_.nest().Size(
      [&](const PlacedFactor& f) { return f.dim == dim && f.IsInside(staging_.level); });
}

// Null unless a mask or a length ends the loop over it early. An excess is summed over the whole
// tile.
Expr StagedTile::LiveEnd(const TilePiece& piece) const {
  const NestPlan& nest = context_.nest();
  const auto loop = std::ranges::find_if(nest.factors, [&](const PlacedFactor& f) {
    return f.dim == piece.dim && f.IsInside(staging_.level);
  });
  const Domain& domain = nest.DomainOf(piece.dim);
  if (context_.gpu() || !nest.IsBounded(*loop) ||
      (domain.tests.empty() && domain.length == nullptr) ||
      std::ranges::any_of(nest.atom.dots, &DotFold::from_tile))
    return nullptr;
  const Expr end = b_.Mul(context_.StepsOf(*loop, staging_.level).second, loop->stride);
  return b_.Div(b_.Add(end, piece.step - 1), piece.step);
}

Expr StagedTile::Start(const Dim& dim) const {
  return context_.Offset(dim, [&](const PlacedFactor& f) { return !f.IsInside(staging_.level); });
}

Expr StagedTile::Element(const Locals& locals, bool swizzled) const {
  Expr element = b_.Int(0);
  for (const TilePiece& piece : staging_.pieces) {
    Expr digit = b_.Div(locals.at(piece.dim), piece.step);
    if (piece.step * piece.size < LocalExtent(piece.dim)) digit = b_.Mod(digit, piece.size);
    element = b_.Add(b_.Mul(element, piece.room), digit);
  }
  return b_.Add(b_.Mul(context_.SlotOf(staging_), staging_.Elements()),
                swizzled ? Swizzled(element) : element);
}

// A panel's key changes with each row of banks, and moves chunks only within a row of the panel.
Expr StagedTile::Swizzled(Expr element) const {
  constexpr int kChunks = kBankRowBytes / kChunkBytes;
  if (staging_.swizzle == 0 && staging_.panels == 0) return element;
  const int chunk = kChunkBytes / SizeOf(staging_.type);
  const Expr key =
      staging_.panels > 0
          ? b_.Mod(b_.Div(element, chunk * kChunks), staging_.panels / kChunkBytes)
          : b_.Mod(b_.Div(element, staging_.pieces.back().room * staging_.swizzle), kChunks);
  const Expr place = b_.Apply(Op::kXor, {b_.Mod(b_.Div(element, chunk), kChunks), key});
  return b_.Add(b_.Mul(b_.Add(b_.Mul(b_.Div(element, chunk * kChunks), kChunks), place), chunk),
                b_.Mod(element, chunk));
}

// A few of a dot's words, which are transposed four at a time and need no whole square.
bool StagedTile::IsQuads(const TilePiece& piece) const {
  const AtomPlan& atom = context_.nest().atom;
  return atom.IsDot() && piece.dim == atom.depth && piece.size < staging_.width &&
         piece.size % 4 == 0 && piece.dim != staging_.pieces.back().dim;
}

// A CPU copies whole vectors wherever the tile has room for the last one.
Copy::Run StagedTile::RunOf(const TilePiece& piece, bool last) const {
  const bool is_all = piece.step * piece.size >= LocalExtent(piece.dim);
  const int64_t room = is_all && !context_.gpu() ? piece.room : piece.size;
  if (staging_.width == 1 || (RoundUp(piece.size, staging_.width) > room && !IsQuads(piece)))
    return Copy::Run::kNeither;
  const TilePiece& row = staging_.pieces.back();
  if (piece.dim == row.dim && piece.step == row.step) return Copy::Run::kInTile;
  return last && SourceStride(piece) == 1 ? Copy::Run::kInSource : Copy::Run::kNeither;
}

// Unless the nest needs zeros there, padding gets whatever the operand makes of zeros.
Expr StagedTile::ValueAt(const Locals& locals) const {
  const NestPlan& nest = context_.nest();
  Point at;
  for (const auto& [dim, local] : locals) {
    if (DependsOn(staging_.value, dim)) at.index[dim] = b_.Add(Start(dim), local);
  }
  Expr value = nullptr;
  if (nest.atom.TakesWords()) {
    value = context_.GroupAt(staging_.value, at);
  } else {
    const std::vector<int>& reduced = context_.program().stages[nest.nest.stages[0]].reduced;
    const Expr counts = nest.pads_with_zeros ? context_.GuardOf(at, reduced) : b_.Bool(true);
    value = b_.Cast(staging_.type, b_.Select(counts, context_.ValueAt(at, staging_.value),
                                             b_.Number(0, staging_.value->type)));
    if (nest.RoundsToTf32(staging_)) value = RoundToTf32(b_, value);
  }
  for (const auto& [dim, local] : locals)
    value =
        MaskLoads(context_.launch().routine, value, b_.Less(local, LocalExtent(dim)), local->vars);
  return value;
}

}  // namespace ugtune
