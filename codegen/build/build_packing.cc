// Packed values: the setup launch that lays one out, and how its nest reads and prefetches it.
#include "codegen/build/build_packing.h"

#include <algorithm>
#include <numeric>

namespace ugtune {
namespace {

constexpr int64_t kElementsOfASetupBlock = 4096;  // At least.
constexpr int kSetupThreadsOnGpu = 128;
constexpr int64_t kLanesOfASetup = 8;
constexpr int64_t kPrefetchedBytes = 64;
constexpr int64_t kMostPrefetchesInAStep = 32;
// Where their number is known only at run time, so many passes are enough to fetch a whole block.
constexpr int64_t kFewPasses = 3;

// How many of the pieces number the blocks of the setup launch.
int PiecesInGrid(const PackedValue& packed) {
  int count = 0;
  int64_t rest = ElementsOf(packed.pieces);
  // The last two stay together, since a CPU may transpose them.
  for (; count + 2 < Count(packed.pieces); ++count) {
    rest /= packed.pieces[count].size;
    if (rest < kElementsOfASetupBlock) break;
  }
  return count;
}

// The nest, with no loops, as it would compute the value if nothing were packed.
NestPlan Unpacked(NestPlan nest, Expr value) {
  nest.factors.clear();
  nest.rings.clear();
  nest.packed.clear();
  std::erase_if(nest.domains, [&](const Domain& dim) { return !DependsOn(value, dim.axes); });
  for (Domain& dim : nest.domains) dim = {dim.axes, dim.extent, dim.padded, dim.reduced};
  return nest;
}

// How many steps `loop` takes in a call, if it is the outermost of its dim.
Expr StepsInACall(const NestContext& context, const PlacedFactor& loop) {
  Builder& b = context.builder();
  const Expr points = b.Max(context.PointsOf(loop.dim), b.Int(1));
  return b.Min(b.Div(b.Add(points, loop.stride - 1), loop.stride), b.Int(loop.size));
}

// While loops reuse a block, their steps share out the prefetches of the next.
void AddPrefetchesOf(const NestContext& context, const PackedValue& packed,
                     std::vector<Write>& writes) {
  const NestPlan& nest = context.nest();
  Builder& b = context.builder();
  const auto moves = [&](const PlacedFactor& f) { return DependsOn(packed.value, f.dim); };
  const auto is_inside = [&](const PlacedFactor& f, int level) {
    return f.IsInside(level) && &f - nest.factors.data() != packed.streams;
  };
  const auto elements_inside = [&](int level) {
    return nest.Size([&](const PlacedFactor& f) { return is_inside(f, level) && moves(f); }) /
           (packed.words ? nest.atom.Group() : 1);
  };
  int innermost = -1;
  for (const PlacedFactor& f : nest.factors) {
    if (f.IsSerial() && f.role != Role::kRepeat && moves(f)) innermost = f.level;
  }
  int outermost = innermost + 1;
  Expr passes = b.Int(1);
  for (const PlacedFactor& f : nest.factors) {
    if (!f.IsSerial() || f.level > innermost || moves(f)) continue;
    outermost = std::min(outermost, f.level);
    passes = b.Mul(passes, StepsInACall(context, f));
  }
  Point start;
  for (const Domain& dim : nest.domains) {
    start.index[dim.axes] =
        context.Offset(dim.axes, [&](const PlacedFactor& f) { return !is_inside(f, outermost); });
  }
  const Expr first = context.ReadPacked(packed, start);
  const int64_t line = kPrefetchedBytes / SizeOf(packed.type);
  const int64_t in_a_step = elements_inside(innermost + 1);
  const int64_t lines =
      std::min(CeilDiv(in_a_step, line * (passes->IsConst() ? passes->integer : kFewPasses)),
               kMostPrefetchesInAStep);
  const Expr share =
      b.Min(b.Apply(Op::kDiv, {b.Add(passes, in_a_step - 1), passes}), b.Int(lines * line));
  const Expr step = context.Number(
      [&](const PlacedFactor& f) { return f.level >= outermost && f.level <= innermost; });
  const int64_t block = outermost <= innermost ? elements_inside(outermost) : 0;
  const Expr next =
      b.Add(b.Add(first->index(), b.Mul(step, share)), block + packed.ahead / SizeOf(packed.type));
  const Expr leads =
      b.Equals(context.Number([&](const PlacedFactor& f) { return f.level > innermost; }), 0);
  for (int64_t i = 0; i < lines; ++i) {
    writes.push_back(
        {first->buffer(), b.Add(next, i * line), b.Int(0), leads, Write::Kind::kPrefetch});
  }
}

}  // namespace

LaunchPlan SetupLaunch(const Plan& plan, const LaunchPlan& user, const PackedValue& packed) {
  const int64_t blocks =
      ElementsOf({packed.pieces.begin(), packed.pieces.begin() + PiecesInGrid(packed)});
  return {.blocks = blocks,
          .threads = plan.target.gpu ? kSetupThreadsOnGpu
                                     : static_cast<int>(std::min<int64_t>(user.threads, blocks)),
          .started = blocks};
}

Block BuildPacking(LaunchContext& launch, const NestPlan& nest, const PackedValue& packed) {
  const NestPlan source = Unpacked(nest, packed.value);
  const NestContext context(launch, source);
  Builder& b = context.builder();
  const std::vector<TilePiece>& pieces = packed.pieces;
  const int64_t lanes = pieces.empty() ? 1 : std::gcd(pieces.back().size, kLanesOfASetup);
  Copy copy = {.width = context.gpu() || lanes < 4 ? 1 : static_cast<int>(lanes)};
  const auto is_contiguous = [&](const TilePiece& piece) {
    return piece.step == (packed.words && piece.dim == nest.atom.depth ? nest.atom.Group() : 1) &&
           StrideAlong(context.program(), packed.value, piece.dim) == 1;
  };
  Point at = context.point();
  Expr element = b.Int(0);
  int64_t blocks = launch.routine.blocks;
  for (int i = 0; i < Count(pieces); ++i) {
    const TilePiece& piece = pieces[i];
    Expr digit = nullptr;
    if (i < PiecesInGrid(packed)) {
      blocks /= piece.size;
      digit = b.Mod(b.Div(launch.routine.block, blocks), piece.size);
    } else {
      digit = launch.routine.NewVar("copy", piece.size);
      Copy::Run run = i + 1 == Count(pieces) ? Copy::Run::kInTile : Copy::Run::kInSource;
      if (copy.width == 1 || piece.size % copy.width != 0 ||
          (run == Copy::Run::kInSource && !is_contiguous(piece)))
        run = Copy::Run::kNeither;
      copy.digits.push_back({digit, run});
    }
    at.index[piece.dim] = b.Add(at.index[piece.dim], b.Mul(digit, piece.step));
    element = b.Add(b.Mul(element, piece.size), digit);
  }
  copy.write = {
      launch.BufferFor(packed.memory), element,
      packed.words ? context.GroupAt(packed.value, at) : context.ValueAt(at, packed.value),
      b.Bool(true)};
  return {copy};
}

Expr NestContext::ReadPacked(const PackedValue& packed, const Point& at) const {
  Builder& b = builder();
  Expr element = b.Int(0);
  for (const TilePiece& piece : packed.pieces) {
    element = b.Add(b.Mul(element, piece.size),
                    b.Mod(b.Div(at.index.at(piece.dim), piece.step), piece.size));
  }
  return b.Load(launch_.BufferFor(packed.memory), packed.type, element);
}

std::vector<Write> PrefetchesOfPacked(const NestContext& context) {
  std::vector<Write> writes;
  for (const PackedValue& packed : context.nest().packed) {
    if (packed.ahead > 0) AddPrefetchesOf(context, packed, writes);
  }
  return writes;
}

}  // namespace ugtune
