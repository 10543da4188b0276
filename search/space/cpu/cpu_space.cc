// CPU schedules: the loops, blocks, staging and threads around each register tile.
#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "base/util.h"
#include "search/space/cpu/cpu_tiler.h"

namespace ugtune {
namespace {

// Waking another thread takes a few microseconds, so each should get at least this much work.
constexpr double kCyclesWorthAThread = 12000;
// Outputs this large would only push the inputs out of the cache. A transposition's stores are
// not prefetched, so it gains sooner.
constexpr int64_t kStreamedBytes = int64_t{32} << 20;

// True if its data cannot all stay in the cores' own caches.
bool IsLarge(const NestShape& shape, const Target& target) {
  return shape.Extent(shape.parallel) * shape.Extent(shape.reduced) * shape.widest >
         target.l2_bytes * target.cores;
}

int ChooseThreads(const std::vector<NestShape>& nests, const Target& target, Knobs& knobs) {
  double cycles = 0;
  for (const NestShape& shape : nests) {
    const double points = static_cast<double>(shape.Extent(shape.parallel)) *
                          static_cast<double>(shape.Extent(shape.reduced));
    cycles += points * (shape.cost + (shape.IsContraction() ? 0 : 2 * Count(shape.operands) + 2)) /
              2 / LanesFor(shape, target);
  }
  std::vector<int64_t> counts = PowersOfTwo(target.cores);
  counts.push_back(target.cores);
  const auto worthwhile = static_cast<int64_t>(std::min(cycles / kCyclesWorthAThread, 1e6));
  std::erase_if(counts, [&](int64_t count) { return count > 1 && count > 8 * worthwhile + 2; });
  std::erase_if(counts,
                [&](int64_t count) { return count < counts.back() && count < worthwhile / 256; });
  return static_cast<int>(knobs.Pick("threads", counts, UpTo(counts, worthwhile).back()));
}

class CpuNestScheduler : CpuTiler {
 public:
  // Without a `tile`, the nest has the launch to itself, and chooses the grid.
  CpuNestScheduler(const NestShape& shape, const Target& target, Knobs& knobs, Launch& launch,
                   const SharedTile* tile)
      : CpuTiler(shape, target, knobs, tile), launch_(launch) {}

  Nest Run() {
    nest_ = {.stages = shape_.stages, .splits_edges = true};
    for (const int axis : Without(Without(Without(free_, vector_), rows_), columns_))
      Spread({axis}, Extent({axis}));
    BuildLoops();
    if (vector_is_parallel_ && shape_.output_bytes > target_.l2_bytes &&
        shape_.WriteStride(vector_) <= 2) {
      nest_.streams = knobs_.Flag(
          "stream", shape_.output_bytes >= kStreamedBytes / (transposes_ ? 4 : 1) && !reuses_);
    }
    if (tile_ == nullptr && vector_.size() == 1 && !reuses_ && shape_.ReadStride(vector_) <= 2 &&
        IsLarge(shape_, target_)) {
      nest_.prefetch_distance = static_cast<int>(knobs_.Pick("prefetch", {0, 256, 1024}, 0));
      nest_.prefetch_axis = nest_.prefetch_distance > 0 ? vector_[0] : 0;
    }
    return nest_;
  }

 private:
  void Loop(const Dim& dim, Role role, int64_t size) { AddFactor(nest_.loops, dim, role, size); }

  // Over the grid, if that is this nest's to choose.
  void Spread(const Dim& dim, int64_t size) {
    AddFactor(tile_ == nullptr ? launch_.loops : nest_.loops, dim,
              tile_ == nullptr ? Role::kGrid : Role::kLoop, size);
  }

  bool LanesLieApart() const {
    const int64_t step = shape_.ReadStride(vector_);
    return step >= lanes_ && step != kScattered && shape_.WriteStride(vector_) >= lanes_;
  }

  // What the number of further blocks must be a multiple of, for threads to get equal shares.
  int64_t BlocksForBalance() const {
    int64_t blocks = 1;
    for (const Factor& factor : launch_.loops) blocks *= factor.size;
    return tile_ != nullptr || blocks >= 8 * int64_t{launch_.threads}
               ? 1
               : launch_.threads / std::gcd<int64_t>(launch_.threads, blocks);
  }

  // Cuts `tiles` into equal blocks of about `wanted`. Gives the tiles in a block.
  int64_t SpreadBlocks(const Dim& dim, int64_t tiles, int64_t wanted, int64_t multiple) {
    int64_t size = CeilDiv(tiles, RoundUp(CeilDiv(tiles, wanted), multiple));
    while (IsExact(dim) && tiles % size != 0) ++size;
    Spread(dim, CeilDiv(tiles, size));
    return size;
  }

  int64_t PickBlock(const std::string& name, int64_t tiles, int64_t usual) {
    return knobs_.Pick(name, PowersOfTwo(NextPowerOfTwo(tiles)),
                       std::min(usual, NextPowerOfTwo(tiles)));
  }

  // The reduced axes, outermost first, each with its number of steps.
  std::vector<std::pair<Dim, int64_t>> ReducedSteps() const {
    std::vector<std::pair<Dim, int64_t>> steps;
    for (const int axis : Without(shape_.InReadOrder(shape_.reduced), vector_))
      steps.emplace_back(Dim{axis}, CeilDiv(Extent({axis}), paired_ == Dim{axis} ? 2 : 1));
    if (!vector_is_parallel_ && !vector_.empty())
      steps.emplace_back(vector_, CeilDiv(Extent(vector_), vector_count_ * lanes_));
    return steps;
  }

  // Each block of the depth reads and writes the sums again, so it is as deep as the caches allow.
  int64_t PanelDepth() const {
    constexpr int64_t kLineBytes = 64;
    const Dim along = {shape_.InReadOrder(shape_.reduced).back()};
    const auto takes_a_line_each_step = [&](Expr operand) {
      return !DependsOn(operand, vector_) && Stride(operand, along) * shape_.widest > kLineBytes;
    };
    const int64_t most = std::ranges::any_of(shape_.operands, takes_a_line_each_step)
                             ? target_.l1_bytes / 2 / kLineBytes
                             : 1024;
    return std::min(most, target_.l2_bytes / 4 / (vector_count_ * lanes_ * shape_.widest));
  }

  void BuildLoops() {
    std::vector<std::pair<Dim, int64_t>> steps = ReducedSteps();
    const int64_t row_tiles = CeilDiv(Extent(rows_), row_count_);
    const int64_t vector_tiles =
        vector_is_parallel_ ? CeilDiv(Extent(vector_), vector_count_ * lanes_) : 1;
    const bool tiled =
        (transposes_ || (reuses_ && vector_is_parallel_)) && knobs_.Flag("tiled", true);
    int64_t inner_steps = 1;
    for (size_t i = 1; i < steps.size(); ++i) inner_steps *= steps[i].second;

    // The outermost reduced axis may be split among threads, and cut into blocks for the caches.
    int64_t depth_blocks = 1;
    if (!steps.empty()) {
      int64_t& length = steps[0].second;
      if (const int64_t parts = BlocksForBalance();
          parts > 1 && length >= 2 * parts &&
          knobs_.Flag("split_reduction", row_tiles * vector_tiles < 2 * parts ||
                                             (vector_is_parallel_ && !reuses_ && row_tiles == 1))) {
        length = SpreadBlocks(steps[0].first, length, length, parts);
      }
      if (vector_is_parallel_ && length * inner_steps > 32 && row_tiles * vector_tiles > 1) {
        const int64_t usual = tiled ? PanelDepth() / inner_steps : (reuses_ ? length : 8);
        depth_blocks = CeilDiv(length, PickBlock("depth", length, usual));
        length = CeilDiv(length, depth_blocks);
        if (depth_blocks > 1 && length > 4 * int64_t{lanes_}) length = RoundUp(length, lanes_);
      }
    }
    const int64_t depth = steps.empty() ? 1 : steps[0].second * inner_steps;

    int64_t row_block = 1;
    int64_t vector_block = vector_tiles;
    if (tiled) {
      const int64_t tile_bytes = vector_count_ * lanes_ * shape_.widest;
      const int64_t wanted =
          PickBlock("vector_block", vector_tiles,
                    transposes_ ? 256 / tile_bytes : target_.l2_bytes / 2 / depth / tile_bytes);
      vector_block = SpreadBlocks(vector_, vector_tiles, wanted,
                                  vector_tiles >= 4 * BlocksForBalance() ? BlocksForBalance() : 1);
      row_block =
          SpreadBlocks(rows_, row_tiles, PickBlock("row_block", row_tiles, transposes_ ? 16 : 256),
                       BlocksForBalance());
    } else {
      Spread(rows_, row_tiles);
      const int64_t longest = depth_blocks > 1 ? target_.l1_bytes / 2 / shape_.widest / lanes_ /
                                                     vector_count_ / row_count_
                                               : vector_tiles;
      if (vector_is_parallel_ && tile_ == nullptr && LanesLieApart()) {
        // Each lane has cache lines of its own, which the other axes must use up first.
        if (std::exchange(vector_block, 1) > 1)
          launch_.loops.insert(launch_.loops.begin(), {vector_, Role::kGrid, vector_tiles});
      } else if (vector_is_parallel_) {
        vector_block =
            SpreadBlocks(vector_, vector_tiles, std::max<int64_t>(longest, 1), BlocksForBalance());
      }
    }

    if (depth_blocks > 1) Loop(steps[0].first, Role::kLoop, depth_blocks);
    const int block_level = SerialLoops(nest_);
    const bool rows_outside =
        row_block == 1 || vector_block == 1 || knobs_.Flag("rows_outside", !transposes_);
    Loop(rows_outside ? rows_ : vector_, Role::kLoop, rows_outside ? row_block : vector_block);
    const int panel_level = SerialLoops(nest_);
    Loop(rows_outside ? vector_ : rows_, Role::kLoop, rows_outside ? vector_block : row_block);
    if (tiled && !transposes_)
      StageOperands(rows_outside ? block_level : panel_level,
                    rows_outside ? panel_level : block_level, row_block);
    Loop(columns_, Role::kLoop, CeilDiv(Extent(columns_), column_count_));
    AddReducedLoops(steps);
    if (!paired_.empty()) Loop(paired_, Role::kAtom, 2);
    Loop(rows_, Role::kUnroll, row_count_);
    Loop(columns_, Role::kUnroll, column_count_);
    Loop(vector_, Role::kUnroll, vector_count_);
    if (!vector_.empty()) Loop(vector_, Role::kVector, lanes_);
  }

  void AddReducedLoops(const std::vector<std::pair<Dim, int64_t>>& steps) {
    if (steps.empty()) return;
    const int64_t body = row_count_ * column_count_ * vector_count_ * (VectorCost() + 1);
    const int64_t window = steps.back().second;
    const int64_t most =
        knobs_.Pick("repeat", UpTo({1, 2, 4, 9, 27}, std::max<int64_t>(512 / body, 1)),
                    window <= 7 ? 9 : (reuses_ ? (body < 32 ? 4 : 2) : 1));
    // Short loops are written out whole, from the innermost; a long innermost one in equal pieces.
    size_t rolled = steps.size();
    for (int64_t copies = 1; rolled > 0 && (copies *= steps[rolled - 1].second) <= most;) --rolled;
    for (size_t i = 0; i < steps.size(); ++i) {
      const auto& [dim, count] = steps[i];
      int64_t repeats = i >= rolled ? count : 1;
      if (rolled == steps.size() && i + 1 == rolled)
        repeats = std::gcd(std::gcd(count, Extent(dim)), NextPowerOfTwo(most + 1) / 2);
      Loop(dim, Role::kLoop, count / repeats);
      Loop(dim, Role::kRepeat, repeats);
    }
  }

  void StageOperands(int vector_level, int row_level, int64_t row_block) {
    for (int i = 0; i < Count(shape_.operands); ++i) {
      const Expr operand = shape_.operands[i];
      const bool in_lanes = DependsOn(operand, vector_);
      if (in_lanes == DependsOn(operand, rows_) || !DependsOn(operand, shape_.reduced)) continue;
      // Pairs that lie side by side need no conversion.
      const bool whole_pairs = !paired_.empty() && !in_lanes && operand->op == Op::kCast &&
                               Stride(operand, paired_) == 1 && Extent(paired_) % 2 == 0;
      const Expr read = whole_pairs ? operand->args[0] : operand;
      const bool plain = read->IsAccess() && read->mask()->IsConst(1);
      if (plain && read->op == Op::kRead && shape_.tile_rows.contains(read->temporary()) &&
          (!in_lanes || Stride(operand, vector_) == 1))
        continue;
      const Dim along = {shape_.InReadOrder(shape_.reduced).back()};
      // Rows a multiple of 4 KiB apart share one set of the cache, which holds only a few.
      const bool rows_collide =
          Stride(operand, rows_) * shape_.widest % 4096 == 0 && rows_.size() == 1 && row_count_ > 6;
      const bool usual =
          !plain ||
          (in_lanes ? Stride(operand, vector_) != 1 ||
                          (row_block > 4 && Stride(operand, along) > vector_count_ * lanes_)
                    : rows_collide || (Stride(operand, along) > 16 && Stride(operand, rows_) > 16));
      if (!knobs_.Flag(fmt::format("stage{}", i), usual)) continue;
      Staging staging = {
          .operand = i, .level = in_lanes ? vector_level : row_level, .width = lanes_};
      if (!in_lanes) {
        staging.rows = Stride(operand, along) == 1 && Extent(along) >= lanes_ ? along : rows_;

        staging.pad = staging.rows == along && Extent(along) >= 256 ? 16 : 0;
      }
      nest_.staged.push_back(staging);
    }
  }

  Launch& launch_;
  Nest nest_;
};

Launch CombineParts(const NestShape& shape, int64_t parts, const Target& target) {
  Launch launch;
  Nest nest = {.stages = shape.stages, .combines = true, .splits_edges = true};
  const int lanes = LanesFor(shape, target);
  for (const int axis : shape.parallel) {
    const int64_t extent = shape.Extent({axis});
    AddFactor(nest.loops, {axis}, Role::kLoop,
              axis == shape.parallel.back() ? CeilDiv(extent, lanes) : extent);
  }
  AddFactor(nest.loops, {kPartsAxis}, Role::kLoop, parts);
  if (!shape.parallel.empty()) AddFactor(nest.loops, {shape.parallel.back()}, Role::kVector, lanes);
  launch.nests.push_back(nest);
  return launch;
}

SharedTile ChooseTile(const Fusion& fusion, const Target& target, Knobs& knobs) {
  if (fusion.shared.empty()) return {};
  const NestShape& first = fusion.nests[0];
  SharedTile tile = {first.IsContraction() ? fusion.shared : first.InReadOrder(fusion.shared)};
  const int64_t lanes = LanesFor(first, target);
  const int64_t extent = first.Extent({tile.axes.back()});
  int64_t usual = 1;
  const auto crosses_rows = [&](const NestShape& shape) {
    return shape.output_bytes > 0 && shape.parallel != fusion.shared &&
           shape.WriteStride({tile.axes.back()}) == 1;
  };
  if (first.ReadStride({tile.axes.back()}) == 1 || std::ranges::any_of(fusion.nests, crosses_rows))
    usual = 4 * lanes;
  if (first.Extent(first.reduced) < lanes && first.folds > 0) usual = 2 * lanes;
  if (std::ranges::any_of(fusion.nests, &NestShape::IsContraction)) usual = 48;
  tile.size = knobs.Pick(
      "tile", UpTo({1, 2, 4, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256}, NextPowerOfTwo(extent)),
      usual);
  return tile;
}

}  // namespace

std::vector<Launch> ScheduleForCpu(const Fusion& fusion, const Target& target, Knobs& knobs) {
  const NestShape& first = fusion.nests[0];
  EnterNest(knobs, first);
  Launch launch = {.threads = ChooseThreads(fusion.nests, target, knobs)};
  std::optional<SharedTile> tile;
  if (fusion.nests.size() > 1) {
    tile = ChooseTile(fusion, target, knobs);
    for (const int axis : tile->axes) {
      AddFactor(launch.loops, {axis}, Role::kGrid,
                CeilDiv(first.Extent({axis}), axis == tile->axes.back() ? tile->size : 1));
    }
  }
  std::map<int, int> tile_rows;
  for (NestShape shape : fusion.nests) {
    EnterNest(knobs, shape);
    shape.tile_rows = tile_rows;
    const Nest& nest = launch.nests.emplace_back(
        CpuNestScheduler(shape, target, knobs, launch, tile ? &*tile : nullptr).Run());
    for (const Factor& factor : nest.loops) {
      if (factor.role != Role::kVector || !Contains(shape.parallel, factor.dim.back())) continue;
      for (const int id : shape.stages) tile_rows[id] = factor.dim.back();
    }
  }
  if (tile && !tile->axes.empty() && IsLarge(first, target) &&
      std::ranges::none_of(fusion.nests, &NestShape::IsContraction)) {
    // After the first pass over a tile, memory is idle. The costliest later pass fetches the next.
    const auto busiest = std::max_element(
        fusion.nests.begin() + 1, fusion.nests.end(), [](const NestShape& a, const NestShape& b) {
          return a.cost * a.Extent(a.parallel) * a.Extent(a.reduced) <
                 b.cost * b.Extent(b.parallel) * b.Extent(b.reduced);
        });
    std::vector<int64_t> nests(fusion.nests.size() + 1);
    std::iota(nests.begin(), nests.end(), 0);
    if (const int64_t chosen = knobs.Pick("prefetch_in", nests, busiest - fusion.nests.begin() + 1);
        chosen > 0) {
      launch.nests[chosen - 1].prefetch_axis = tile->axes.back();
      launch.nests[chosen - 1].prefetch_distance = static_cast<int>(tile->size);
    }
  }
  int64_t blocks = 1;
  int64_t parts = 1;
  for (const Factor& factor : launch.loops) {
    blocks *= factor.size;
    if (Contains(first.reduced, factor.dim[0])) parts *= factor.size;
  }
  launch.threads = static_cast<int>(std::min<int64_t>(launch.threads, blocks));
  if (parts == 1) return {launch};
  return {launch, CombineParts(first, parts, target)};
}

}  // namespace ugtune
