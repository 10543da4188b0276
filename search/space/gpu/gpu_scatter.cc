// A store at indices from data, on a GPU: atomics, owners, or copies in shared memory.
#include <algorithm>

#include "codegen/plan/scatter.h"
#include "search/space/gpu/mapping.h"
#include "search/space/shape/scatter_shape.h"

namespace ugtune {
namespace {

// Every GPU gives a block this much, less the padding between copies.
constexpr int64_t kBytesForCopies = 40 << 10;
// A block clears and sums its copies, which so many terms for each element repay.
constexpr int64_t kTermsWorthABlocksCopy = 4;
constexpr int64_t kMostParts = 1024;

class GpuScatter {
 public:
  GpuScatter(const NestShape& shape, Knobs& knobs)
      : shape_(shape), scatter_(shape), knobs_(knobs), target_(*shape.target) {}

  Launch Run() {
    const bool collides = !scatter_.colliding.empty();
    nest_.atomic =
        collides && MayGoInAnyOrder(*shape_.program, scatter_.store) && knobs_.Flag("atomic", true);
    warps_ = knobs_.Pick("warps", {1, 2, 4, 8}, nest_.atomic || !collides ? 8 : 4);
    const int64_t elements = scatter_.CopyElements(true);
    const int64_t fit =
        kBytesForCopies / SizeOf(ComputeType(scatter_.store.value->type)) / (elements + 1);
    const int64_t repaid = shape_.Typical(Without(shape_.parallel, scatter_.batch)) /
                           kTermsWorthABlocksCopy / elements;
    const bool is_private = collides && scatter_.store.adds && fit > 0 &&
                            knobs_.Flag("private", repaid >= (scatter_.batch.empty() ? 8 : 1));
    is_private ? InCopies(fit, repaid) : InTarget();
    nest_.loops = loops_ + tile_;
    return {.loops = grid_, .nests = {nest_}};
  }

 private:
  // Gives the idle lanes and warps to `axes`, from the last. At most `most_colliding` threads split
  // the axes that collide. Gives how many tiles each axis then has.
  Factors MapThreads(const Dim& axes, int64_t most_colliding) {
    Factors tiles;
    for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
      const Dim dim = {*axis};
      const bool collides = Contains(scatter_.colliding, *axis);
      Mapping mapping;
      const int64_t length = shape_.Typical(dim);
      if (axis == axes.rbegin()) mapping.vector = ChooseVector(dim, length);
      const auto take = [&](int64_t& idle) {
        const int64_t taken = Covering(CeilDiv(length, mapping.size()),
                                       collides ? std::min(idle, most_colliding) : idle);
        idle /= taken;
        if (collides) most_colliding /= taken;
        return taken;
      };
      mapping.lanes = take(lanes_);
      mapping.warps = take(warps_);
      tile_ = mapping.Over(dim) + tile_;
      tiles = LoopOf(dim, shape_.Tiles(dim, mapping.size())) + tiles;
    }
    return tiles;
  }

  // The atomics of a warp coalesce only if its lanes are neighbours.
  int64_t ChooseVector(const Dim& dim, int64_t length) {
    const int bytes =
        std::max(shape_.narrowest, SizeOf(shape_.program->params[scatter_.store.param].type));
    const int64_t widest = std::min<int64_t>(WidestVector(shape_, dim, bytes), 8);
    const bool adds_rows = nest_.atomic && scatter_.store.adds && dim == scatter_.column;
    return knobs_.Share("vector", length, widest, adds_rows ? 1 : length / target_.warp);
  }

  // Each owner looks at every term, so lanes that would be idle are the cheapest.
  void GiveIdleLanesToOwners() {
    tile_ = Split({kOwnersAxis}, Role::kLane, Covering(scatter_.rows, lanes_)) + tile_;
  }

  void InTarget() {
    const Dim spread = nest_.atomic ? scatter_.order : scatter_.distinct;
    for (const Factor& tiles : MapThreads(spread, INT32_MAX))
      grid_ += GridOf(tiles.dim, tiles.size);
    loops_ = shape_.EachAxis(Without(scatter_.order, spread), Role::kLoop);
    if (spread.size() == scatter_.order.size()) return;
    const int64_t rows_each = CeilDiv(scatter_.rows, lanes_);
    GiveIdleLanesToOwners();
    const int64_t to_fill = CeilDiv(4 * target_.cores, Volume(grid_));
    grid_ += GridOf({kOwnersAxis}, knobs_.Share("owners", rows_each, 4096, to_fill));
  }

  // A batch has a block for each of its rows. Without atomics, each thread that could race has a
  // copy.
  void InCopies(int64_t fit, int64_t repaid) {
    grid_ = shape_.EachAxis(scatter_.batch, Role::kGrid);
    const int64_t most_copies = PowersOfTwo(fit).back();
    loops_ =
        MapThreads(Without(scatter_.order, scatter_.batch), nest_.atomic ? INT32_MAX : most_copies);
    const auto splits_terms = [&](const Factor& f) {
      return (f.role == Role::kWarp || (f.role == Role::kLane && !nest_.atomic)) &&
             Contains(scatter_.colliding, f.dim[0]);
    };
    const int64_t threads = Volume(Filter(tile_, splits_terms));
    nest_.copies =
        static_cast<int>(nest_.atomic ? knobs_.Share("copies", threads, most_copies, 1) : threads);
    if (!nest_.atomic) GiveIdleLanesToOwners();
    if (loops_.empty() || (!nest_.atomic && !scatter_.batch.empty())) return;
    const int64_t steps = std::ranges::max(loops_, {}, &Factor::size).size;
    const int64_t to_fill = std::min(CeilDiv(4 * target_.cores, Volume(grid_)), repaid);
    grid_ += GridOf({kPartsAxis}, knobs_.Share("parts", steps, kMostParts, to_fill));
  }

  const NestShape& shape_;
  ScatterShape scatter_;
  Knobs& knobs_;
  const Target& target_;
  int64_t lanes_ = target_.warp;  // Those that are still idle.
  int64_t warps_ = 1;
  Factors grid_;
  Factors loops_;
  Factors tile_;
  Nest nest_ = shape_.In({});
};

}  // namespace

Launch ScheduleScatterForGpu(const NestShape& shape, Knobs& knobs) {
  return GpuScatter(shape, knobs).Run();
}

}  // namespace ugtune
