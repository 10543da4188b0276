#include "search/space/shape/packing.h"

#include <string>

#include "codegen/plan/void_terms.h"

namespace ugtune {
namespace {

// With so many uses of each element, its arithmetic takes longer than its bytes do.
constexpr int64_t kUsesWorthWidening = 16;
// With more, a weight's one trip from memory is too small a share of the time to hide.
constexpr int64_t kMostUsesWorthPrefetching = 1024;
constexpr int64_t kUsualBytesAhead = 512;
// With no more, a register tile has them all, and memory sets the pace.
constexpr int64_t kMostUsesOfAStream = 4;
constexpr int64_t kFewestBytesOfAStream = 1024;

bool CanBePacked(const NestShape& shape, Expr operand) {
  return shape.folds > 0 && !shape.follows_data && DependsOn(operand, shape.reduced) &&
         IsConstant(*shape.program, operand);
}

// A dim that it has just part of would be filled with repeats.
bool SuitsDims(Expr operand, const Factors& factors) {
  return std::ranges::all_of(factors, [&](const Factor& f) {
    return !DependsOn(operand, f.dim) || Without(f.dim, operand->vars).empty();
  });
}

int64_t BytesOf(const NestShape& shape, Expr value) {
  return shape.Extent(value->vars) * SizeOf(value->type);
}

// How many of its elements a CPU's atom takes in a word; 1 if it takes none.
int64_t ElementsInAWord(const NestShape& shape, const Nest& nest, Expr operand) {
  const auto atoms = Filter(nest.loops, [](const Factor& f) { return f.role == Role::kAtom; });
  const auto has_it = [&](int id) {
    const Stage& stage = shape.program->stages[id];
    return !stage.reduced.empty() && Contains(TermOf(stage).value->args, operand);
  };
  if (shape.target->gpu || atoms.empty() || std::ranges::none_of(shape.stages, has_it)) return 1;
  return atoms.back().size / (atoms.size() > 1 ? kTileSide : 1);
}

bool ChooseNarrow(const NestShape& shape, const Nest& nest, int number, Knobs& knobs) {
  const Expr operand = shape.operands[number];
  const int64_t group = ElementsInAWord(shape, nest, operand);
  int64_t least = 0;
  for (const Expr part : NarrowestParts(*shape.program, operand)) least += BytesOf(shape, part);
  const bool busy = group > 1 && shape.Typical(shape.ReusedAlong(operand)) >= kUsesWorthWidening;
  return least < BytesOf(shape, operand) / group &&
         knobs.Flag("narrow" + std::to_string(number), !busy);
}

// One core of Zen 3 read 16 GB/s in one stream, and 22 in four. Prefetches slowed plain streams by
// a tenth, and gained a fifth where unpacking bytes keeps the core from running ahead by itself.
void ChooseStreams(const NestShape& shape, const Nest& nest, Staging& once, Knobs& knobs) {
  const Expr operand = shape.operands[once.operand];
  if (BytesOf(shape, MainRead(*shape.program, operand)) <= kFewestBytesOfAStream) return;
  const std::string number = std::to_string(once.operand);
  const int64_t uses = shape.Typical(shape.ReusedAlong(operand));
  const bool streams = uses <= kMostUsesOfAStream;
  const auto unrolls = [&](const Factor& f) {
    return f.role == Role::kUnroll && DependsOn(operand, f.dim) &&
           Contains(shape.parallel, f.dim[0]);
  };
  once.apart = std::ranges::count(nest.staged, once.operand, &Staging::operand) == 0 &&
               std::ranges::any_of(nest.loops, unrolls) && knobs.Flag("apart" + number, streams);
  const bool waits = streams ? shape.narrowest == 1 : uses <= kMostUsesWorthPrefetching;
  once.ahead = static_cast<int>(
      knobs.Pick("ahead" + number, {0, 256, 512, 1024}, waits ? kUsualBytesAhead : 0));
}

// No GPU has timed this. It packs what a copy would move element by element, or a warp's lanes
// would gather.
bool GainsOnGpu(const NestShape& shape, const Nest& nest, const Factors& factors, int number) {
  const Expr operand = shape.operands[number];
  if (const auto copy = std::ranges::find(nest.staged, number, &Staging::operand);
      copy != nest.staged.end())
    return MainStride(*shape.program, operand, copy->rows) > 1 && copy->width == 1;
  const auto lanes = Filter(
      factors, [&](const Factor& f) { return f.role == Role::kLane && DependsOn(operand, f.dim); });
  return !lanes.empty() && std::ranges::all_of(lanes, [&](const Factor& f) {
    return MainStride(*shape.program, operand, f.dim) > kNearStride;
  });
}

}  // namespace

std::vector<Expr> ChoosePacked(const NestShape& shape, Knobs& knobs) {
  std::vector<Expr> packed;
  for (int i = 0; i < Count(shape.operands) && !shape.target->gpu; ++i) {
    const Expr operand = shape.operands[i];
    if (CanBePacked(shape, operand) &&
        knobs.Flag("once" + std::to_string(i), DependsOn(operand, shape.parallel)))
      packed.push_back(operand);
  }
  return packed;
}

void StageOnce(const NestShape& shape, const Launch& launch, Nest& nest, Knobs& knobs) {
  const bool gpu = shape.target->gpu;
  const Factors factors = launch.loops + nest.loops;
  for (int i = 0; i < Count(shape.operands) && launch.alignment == 1; ++i) {
    const Expr operand = shape.operands[i];
    const std::string number = std::to_string(i);
    const auto is_its = [&](const Staging& copy) { return copy.operand == i; };
    if (!CanBePacked(shape, operand) || !SuitsDims(operand, factors) ||
        std::ranges::any_of(Filter(nest.staged, is_its), &Staging::bulk) ||
        !(gpu ? knobs.Flag("once" + number, GainsOnGpu(shape, nest, factors, i))
              : shape.IsPacked(operand)))
      continue;
    Staging once = {.operand = i, .level = kOnce, .narrow = ChooseNarrow(shape, nest, i, knobs)};
    if (!gpu && !once.narrow) std::erase_if(nest.staged, is_its);
    if (!gpu) ChooseStreams(shape, nest, once, knobs);
    nest.staged.push_back(once);
  }
}

}  // namespace ugtune
