#include "codegen/plan.h"

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "base/util.h"

namespace ugtune {
namespace {

// Past these, compiling takes many seconds and registers spill anyway.
constexpr int64_t kMostWrittenOut = 4096;
constexpr int64_t kMostScratchBytes = int64_t{256} << 20;

template <typename... Args>
void Require(bool holds, fmt::format_string<Args...> reason, Args&&... args) {
  if (!holds) Refuse("illegal schedule: {}", fmt::format(reason, std::forward<Args>(args)...));
}

int64_t SizeOfRole(const std::vector<Factor>& factors, Role role) {
  std::vector<int64_t> sizes;
  for (const Factor& factor : factors) {
    if (factor.role == role) sizes.push_back(factor.size);
  }
  return Product(sizes);
}

std::vector<Expr> ReadsIn(const std::vector<Expr>& roots) {
  std::vector<Expr> reads = Reachable(roots);
  std::erase_if(reads, [](Expr node) { return node->op != Op::kRead; });
  return reads;
}

class Planner {
 public:
  Planner(const Program& program, const Schedule& schedule, const Target& target)
      : schedule_(schedule),
        inlined_(InlinedStages(program, schedule)),
        plan_{.program = WithInlined(program, inlined_),
              .target = target,
              .temporaries = std::vector<TemporaryPlan>(program.stages.size())},
        regions_(FindLiveRegions(plan_.program, inlined_)) {}

  Plan Run() {
    for (const Launch& launch : schedule_.launches) plan_.launches.push_back(PlanLaunch(launch));
    Require(unfinished_ == nullptr,
            "a reduction split over the grid needs a `combine` launch after it");
    for (int launch = 0; launch < Count(plan_.launches); ++launch) {
      for (int nest = 0; nest < Count(plan_.launches[launch].nests); ++nest)
        PlaceWhatIsRead(launch, nest);
    }
    for (int stage = 0; stage < Count(plan_.temporaries); ++stage) {
      if (plan_.temporaries[stage].place == Place::kTile) LayOutTile(stage);
    }
    const int64_t allowed = gpu() ? plan_.target.most_shared_bytes : kMostScratchBytes;
    for (int launch = 0; launch < Count(plan_.launches); ++launch) {
      const int64_t bytes = LocalBytes(plan_, launch);
      Require(bytes <= allowed, "it needs {} bytes of {} memory, and {} allows {}", bytes,
              gpu() ? "shared" : "scratch", plan_.target.name, allowed);
    }
    return std::move(plan_);
  }

 private:
  bool gpu() const { return plan_.target.gpu; }
  const Stage& StageAt(int id) const { return plan_.program.stages[id]; }
  std::string NameOf(const Dim& dim) const { return DimName(plan_.program, dim); }

  static std::vector<int> InlinedStages(const Program& program, const Schedule& schedule) {
    std::vector<int> listed;
    for (const Launch& launch : schedule.launches) {
      for (const Nest& nest : launch.nests) {
        if (!nest.combines) Append(listed, nest.stages);
      }
    }
    Require(std::ranges::adjacent_find(listed, std::greater_equal()) == listed.end(),
            "stages must come once each, in the kernel's order");
    std::vector<int> inlined;
    for (int id = 0; id < Count(program.stages); ++id) {
      if (Contains(listed, id)) continue;
      Require(program.stages[id].IsInlinable(), "no nest computes `{}`", program.stages[id].name);
      inlined.push_back(id);
    }
    return inlined;
  }

  LaunchPlan PlanLaunch(const Launch& launch) {
    LaunchPlan result = {.blocks = SizeOfRole(launch.loops, Role::kGrid),
                         .threads = launch.threads};
    Require(result.blocks <= INT32_MAX, "a grid of {} blocks is too large", result.blocks);
    Require(launch.threads >= 1 && launch.threads <= (gpu() ? 1 : plan_.target.cores),
            "it asks for {} CPU threads, and {} are allowed", launch.threads,
            gpu() ? 1 : plan_.target.cores);
    if (gpu()) {
      const int warp = plan_.target.warp;
      for (const Nest& nest : launch.nests) {
        result.nest_warps = std::max(result.nest_warps, SizeOfRole(nest.loops, Role::kWarp));
      }
      result.nest_lanes = warp / std::max<int64_t>(SizeOfRole(launch.loops, Role::kLane), 1);
      const int64_t threads =
          Product({SizeOfRole(launch.loops, Role::kWarp), result.nest_warps, warp});
      Require(threads <= plan_.target.most_block_threads,
              "a block of {} threads is over the limit of {}", threads,
              plan_.target.most_block_threads);
      result.threads = static_cast<int>(threads);
    }
    for (const Nest& nest : launch.nests) {
      result.nests.push_back(PlanNest(launch, result, nest));
      const NestPlan& planned = result.nests.back();
      const bool alone = nest.combines || planned.parts > 1 || StageAt(nest.stages[0]).snapshot;
      Require(!alone || launch.nests.size() == 1, "`{}` needs a launch of its own",
              StageAt(nest.stages[0]).name);
      for (size_t i = 0; i < launch.loops.size(); ++i) {
        Require(launch.nests.size() == 1 ||
                    (!planned.factors[i].reduced &&
                     planned.factors[i].stride == result.nests[0].factors[i].stride),
                "the nests of a launch must have one tile of `{}`, and not reduce it",
                NameOf(launch.loops[i].dim));
      }
      for (const int stage : nest.stages) {
        plan_.temporaries[stage] = {.launch = Count(plan_.launches),
                                    .nest = Count(result.nests) - 1};
      }
    }
    return result;
  }

  NestPlan PlanNest(const Launch& launch, const LaunchPlan& shape, const Nest& nest) {
    NestPlan result = {.nest = nest};
    Require(
        nest.combines ? unfinished_ != nullptr && unfinished_->stages == nest.stages
                      : unfinished_ == nullptr,
        "`combine` must follow, and list the same stages as, a nest that reduces over the grid");
    CheckStages(result);
    if (nest.combines) result.parts = plan_.launches.back().nests[0].parts;
    for (const Factor& factor : launch.loops) AddFactor(result, factor, true);
    for (const Factor& factor : nest.loops) AddFactor(result, factor, false);
    CheckCoverage(result);
    if (!nest.combines) {
      result.parts =
          result.Size([](const PlacedFactor& f) { return f.reduced && f.role == Role::kGrid; });
    }
    unfinished_ = result.WritesParts() ? &nest : nullptr;
    NumberThreads(result, shape);
    NumberLoops(result);
    CheckRegisterTile(result);
    result.live = LiveRegionOf(result);
    const std::vector<Expr> operands = nest.staged.empty() || nest.combines
                                           ? std::vector<Expr>{}
                                           : OperandsOf(plan_.program, nest.stages);
    for (const Staging& staging : nest.staged) {
      Require(staging.operand < Count(operands), "there is no operand {} to stage",
              staging.operand);
      result.staged.push_back(PlanStaging(result, staging, operands[staging.operand]));
    }
    return result;
  }

  void CheckStages(NestPlan& nest) const {
    const Stage& first = StageAt(nest.nest.stages[0]);
    for (const int id : nest.nest.stages) {
      const Stage& stage = StageAt(id);
      const bool folds = !stage.reduced.empty();
      bool fits = stage.axes == first.axes && (!folds || stage.reduced == first.reduced) &&
                  (&stage == &first || (!stage.snapshot && !first.snapshot));
      for (const Expr read : ReadsIn(stage.Roots())) {
        if (Contains(nest.nest.stages, read->id))
          fits &= !folds && plan_.program.ReadsInPlace(read);
      }
      Require(fits, "`{}` cannot share a nest with `{}`", stage.name, first.name);
      if (folds) nest.folds.push_back(id);
    }
  }

  void AddFactor(NestPlan& nest, const Factor& factor, bool of_launch) const {
    const Stage& first = StageAt(nest.nest.stages[0]);
    PlacedFactor placed = {factor};
    placed.of_launch = of_launch;
    placed.reduced = !Contains(first.axes, factor.dim[0]);
    const std::vector<int> reduced = nest.nest.combines ? std::vector{kPartsAxis} : first.reduced;
    for (const int axis : factor.dim) {
      Require(Contains(placed.reduced ? reduced : first.axes, axis),
              "`{}` is not an axis of `{}`, or merges parallel with reduced axes",
              NameOf(factor.dim), first.name);
    }
    Require(factor.size > 1, "a factor of `{}` is {}", NameOf(factor.dim), factor.size);
    Require(
        placed.IsThread() ? gpu() : of_launch == (factor.role == Role::kGrid),
        "a launch takes grid factors, a nest the other roles, and only a GPU has warps and lanes");
    Require(factor.role != Role::kLane || std::has_single_bit(static_cast<uint64_t>(factor.size)),
            "a lane factor must be a power of two");
    Require(!(nest.nest.combines && placed.reduced && factor.role == Role::kGrid),
            "`combine` cannot split again");

    auto dim = std::ranges::find(nest.dims, factor.dim, &PlacedDim::axes);
    if (dim == nest.dims.end()) {
      const int64_t extent =
          factor.dim[0] == kPartsAxis ? nest.parts : plan_.program.Points(factor.dim);
      dim = nest.dims.insert(dim, {factor.dim, extent, 1, placed.reduced});
    }
    dim->padded = Product({dim->padded, factor.size});
    Require(dim->padded / kMostWrittenOut / plan_.target.most_block_threads <= dim->extent,
            "`{}` is padded far past its extent", NameOf(factor.dim));
    for (PlacedFactor& outer : nest.factors) {
      if (outer.dim == factor.dim) outer.stride *= factor.size;
    }
    nest.factors.push_back(placed);
  }

  void CheckCoverage(const NestPlan& nest) const {
    const Stage& first = StageAt(nest.nest.stages[0]);
    std::vector<int> covered;
    for (const PlacedDim& dim : nest.dims) {
      Require(dim.padded >= dim.extent, "the factors of `{}` cover {} of its {}", NameOf(dim.axes),
              dim.padded, dim.extent);
      Append(covered, dim.axes);
    }
    std::vector<int> axes = first.axes;
    Append(axes, nest.nest.combines ? std::vector{kPartsAxis} : first.reduced);
    for (const int axis : axes) {
      Require(std::ranges::count(covered, axis) == 1, "`{}` must split `{}`, in one merge at most",
              first.name, NameOf({axis}));
    }
  }

  void NumberThreads(NestPlan& nest, const LaunchPlan& shape) const {
    const auto number = [&](Role role, bool of_launch, int64_t stride) {
      for (auto factor = nest.factors.rbegin(); factor != nest.factors.rend(); ++factor) {
        if (factor->role != role || factor->of_launch != of_launch) continue;
        factor->thread_stride = std::exchange(stride, stride * factor->size);
      }
    };
    const int warp = plan_.target.warp;
    const int64_t lanes = nest.Size([](const PlacedFactor& f) { return f.role == Role::kLane; });
    Require(lanes <= warp, "it has {} lanes, and a warp has {}", lanes, warp);
    number(Role::kLane, false, 1);
    number(Role::kLane, true, shape.nest_lanes);
    number(Role::kWarp, false, warp);
    number(Role::kWarp, true, warp * shape.nest_warps);
  }

  void NumberLoops(NestPlan& nest) const {
    int level = 0;
    bool inside_reduced = false;
    for (PlacedFactor& factor : nest.factors) {
      if (!factor.IsSerial()) continue;
      factor.level = level++;
      inside_reduced |= factor.reduced;
      if (factor.reduced) continue;
      nest.register_level = level;
      nest.blocked = inside_reduced;
    }
    Require(!gpu() || !nest.blocked, "on a GPU, parallel loops must be outside reduced ones");
    // A loop can be clipped while the digits before it are the same for a whole block, and are
    // themselves inside the extent: it then runs at least once.
    for (const PlacedDim& dim : nest.dims) {
      bool in_range = true;
      for (PlacedFactor& factor : nest.factors) {
        if (factor.dim != dim.axes) continue;
        factor.clipped = in_range && factor.role == Role::kLoop;
        const bool tight =
            factor.size * factor.stride == dim.padded && dim.padded - factor.stride < dim.extent;
        in_range = factor.clipped || (in_range && tight && factor.role == Role::kGrid);
      }
    }
  }

  void CheckRegisterTile(const NestPlan& nest) const {
    const int64_t copies = nest.Size([&](const PlacedFactor& f) {
      return f.role == Role::kRepeat || f.role == Role::kUnroll ||
             (gpu() && f.role == Role::kVector);
    });
    Require(copies <= kMostWrittenOut, "it writes the body out {} times, over the limit of {}",
            copies, kMostWrittenOut);
    for (const PlacedFactor& factor : nest.factors) {
      if (gpu() || factor.role != Role::kVector) continue;
      Require(&factor == &nest.factors.back() && IsVectorWidth(factor.size),
              "on a CPU, the one vector factor comes last, and is 4, 8 or 16");
    }
  }

  // The region that all the stages in its loop over the limited axis share.
  LiveRegion LiveRegionOf(const NestPlan& nest) const {
    const LiveRegion region = regions_[nest.nest.stages[0]];
    if (region.test == nullptr) return {};
    const bool reduced = Contains(StageAt(nest.nest.stages[0]).reduced, region.axis);
    const auto shares = [&](int id) { return regions_[id] == region; };
    const auto unmerged = [&](int axis) {
      return std::ranges::count(nest.dims, Dim{axis}, &PlacedDim::axes) > 0;
    };
    return std::ranges::all_of(reduced ? nest.folds : nest.nest.stages, shares) &&
                   std::ranges::all_of(region.test->vars, unmerged)
               ? region
               : LiveRegion{};
  }

  static bool IsVectorWidth(int64_t lanes) { return lanes == 4 || lanes == 8 || lanes == 16; }

  StagingPlan PlanStaging(const NestPlan& nest, const Staging& staging, Expr value) const {
    StagingPlan result = {staging, value};
    Require(staging.level <= std::ranges::count_if(nest.factors, &PlacedFactor::IsSerial),
            "operand {} is staged inside more loops than there are", staging.operand);
    Require(staging.width == 1 || IsVectorWidth(staging.width) || (gpu() && staging.width == 2),
            "{} is not a copy width", staging.width);
    std::vector<TilePiece> reduced;
    std::vector<TilePiece> innermost;
    for (const PlacedDim& dim : nest.dims) {
      if (!DependsOn(value, dim.axes)) continue;
      int64_t local = 1;
      int64_t in_registers = 1;
      for (const PlacedFactor& factor : nest.factors) {
        if (factor.dim != dim.axes) continue;
        Require(factor.IsInside(staging.level) || local == 1,
                "a staged tile of `{}` must be one range", NameOf(dim.axes));
        if (factor.IsInside(staging.level)) local *= factor.size;
        in_registers = factor.InRegisters() ? in_registers * factor.size : 1;
      }
      if (local == 1) continue;
      if (dim.axes == staging.rows) {
        innermost.push_back({dim.axes, 1, local, RoundUp(local, staging.width) + staging.pad});
      } else if (dim.reduced || !staging.rows.empty() || in_registers == 1) {
        // A CPU transposes whole squares, so it needs room for the last one.
        const bool transposed =
            !gpu() && StrideAlong(plan_.program, value, dim.axes) == 1 && local >= staging.width;
        (dim.reduced ? reduced : result.pieces)
            .push_back({dim.axes, 1, local, RoundUp(local, transposed ? staging.width : 1)});
      } else {
        if (local > in_registers)
          result.pieces.push_back(
              {dim.axes, in_registers, local / in_registers, local / in_registers});
        innermost.push_back({dim.axes, 1, in_registers, in_registers});
      }
    }
    Append(result.pieces, reduced);
    Append(result.pieces, innermost);
    return result;
  }

  // True if each thread of `reader` wants just the elements that the same thread computed.
  bool StaysInRegisters(Expr read, const NestPlan& writer, const NestPlan& reader) const {
    if (!gpu() || !plan_.program.ReadsInPlace(read) ||
        !StageAt(writer.nest.stages.back()).IsTemporary()) {
      return false;
    }
    for (const StagingPlan& staging : reader.staged) {
      if (Contains(Reachable({staging.value}), read)) return false;
    }
    const auto digits = [&](const NestPlan& nest) {
      std::vector<std::tuple<Dim, Role, int64_t, int64_t>> list;
      for (const PlacedFactor& f : nest.factors) {
        if (DependsOn(read, f.dim)) list.emplace_back(f.dim, f.role, f.size, f.thread_stride);
      }
      return list;
    };
    return digits(writer) == digits(reader) &&
           std::ranges::none_of(writer.factors, [](const PlacedFactor& f) {
             return f.role == Role::kLoop && !f.reduced;
           });
  }

  void PlaceWhatIsRead(int launch, int nest) {
    const NestPlan& reader = plan_.launches[launch].nests[nest];
    for (const Expr read : ReadsIn(reader.Roots(plan_.program))) {
      TemporaryPlan& temporary = plan_.temporaries[read->id];
      if (temporary.launch == launch && temporary.nest == nest) continue;
      Place place = Place::kWorkspace;
      if (temporary.launch == launch) {
        for (const Factor& factor : schedule_.launches[launch].loops) {
          for (const int axis : factor.dim) {
            Require(plan_.program.ReadsAlong(read, axis),
                    "`{}` is read across the tiles of `{}`, so it needs an earlier launch",
                    StageAt(read->id).name, NameOf({axis}));
          }
        }
        const NestPlan& writer = plan_.launches[launch].nests[temporary.nest];
        place = StaysInRegisters(read, writer, reader) ? Place::kRegisters : Place::kTile;
      }
      temporary.place = std::max(temporary.place, place);
    }
  }

  // The dim whose factors come last in the writer's loops is the contiguous one.
  void LayOutTile(int stage) {
    TemporaryPlan& temporary = plan_.temporaries[stage];
    const NestPlan& writer = plan_.launches[temporary.launch].nests[temporary.nest];
    for (const PlacedFactor& factor : writer.factors) {
      if (factor.reduced || factor.stride > 1) continue;
      const bool shared = writer.Size([&](const PlacedFactor& f) {
        return f.dim == factor.dim && f.of_launch;
      }) > 1;
      if (shared || factor.dim.size() == 1) {
        const int64_t size = writer.Size(
            [&](const PlacedFactor& f) { return f.dim == factor.dim && f.role != Role::kGrid; });
        temporary.pieces.push_back({factor.dim, 1, size, size});
        continue;
      }
      for (const int axis : factor.dim) {
        const int64_t extent = plan_.program.axes[axis].extent;
        temporary.pieces.push_back({{axis}, 1, extent, extent});
      }
    }
  }

  const Schedule& schedule_;
  std::vector<int> inlined_;
  Plan plan_;
  std::vector<LiveRegion> regions_;
  const Nest* unfinished_ = nullptr;  // One that left partial results.
};

}  // namespace

int64_t ElementsOf(const std::vector<TilePiece>& pieces) {
  int64_t elements = 1;
  for (const TilePiece& piece : pieces) elements = Product({elements, piece.room});
  return elements;
}

const PlacedDim& NestPlan::DimOf(const Dim& dim) const {
  return *std::ranges::find(dims, dim, &PlacedDim::axes);
}

int64_t NestPlan::Size(const std::function<bool(const PlacedFactor&)>& counts) const {
  int64_t size = 1;
  for (const PlacedFactor& factor : factors) {
    if (counts(factor) && __builtin_mul_overflow(size, factor.size, &size)) return INT64_MAX;
  }
  return size;
}

std::vector<Expr> NestPlan::Roots(const Program& program) const {
  std::vector<Expr> roots;
  for (const int id : nest.stages) {
    if (Contains(folds, id) ? !nest.combines : !WritesParts())
      Append(roots, program.stages[id].Roots());
  }
  return roots;
}

Plan MakePlan(const Program& program, const Schedule& schedule, const Target& target) {
  return Planner(program, schedule, target).Run();
}

int64_t WarpCombineElements(const NestPlan& nest) {
  if (nest.Size([](const PlacedFactor& f) { return f.reduced && f.role == Role::kWarp; }) == 1)
    return 0;
  return nest.Size([](const PlacedFactor& f) {
    return f.reduced ? f.role == Role::kWarp : f.IsThread() || f.InRegisters();
  });
}

bool IndexesBlockedSums(const NestPlan& nest, const PlacedFactor& factor) {
  const auto outermost = std::ranges::find_if(
      nest.factors, [](const PlacedFactor& f) { return f.reduced && f.IsSerial(); });
  return nest.blocked && !factor.reduced && factor.IsInside(outermost->level);
}

int64_t LocalBytes(const Plan& plan, int launch) {
  int64_t bytes = 0;
  const auto add = [&](int64_t elements, DType type) {
    bytes += RoundUp(std::min(elements, kMostElements) * SizeOf(type), kLocalAlignment);
  };
  for (const NestPlan& nest : plan.launches[launch].nests) {
    for (const StagingPlan& staging : nest.staged)
      add(ElementsOf(staging.pieces), staging.value->type);
    for (const int id : nest.nest.stages) {
      const Stage& stage = plan.program.stages[id];
      if (plan.temporaries[id].place == Place::kTile)
        add(ElementsOf(plan.temporaries[id].pieces), stage.value->type);
      if (!Contains(nest.folds, id)) continue;
      add(WarpCombineElements(nest), stage.value->type);
      if (nest.blocked)
        add(nest.Size([&](const PlacedFactor& f) { return IndexesBlockedSums(nest, f); }),
            stage.value->type);
    }
  }
  return bytes;
}

}  // namespace ugtune
