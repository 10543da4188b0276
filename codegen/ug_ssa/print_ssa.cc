#include "codegen/ug_ssa/print_ssa.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "base/util.h"
#include "codegen/ug_ssa/ssa_writer.h"

namespace ugtune {
namespace {

constexpr int64_t kMostSsaAccumulators = 64;
constexpr int64_t kMostPointsInOneBlock = 4096;

// How a factor runs in ug, from the outermost to the innermost.
enum class SsaLevel { kGrid, kSharedThreads, kThreads, kLoop, kReducedLoop, kRegisters };

struct SsaFactor {
  Dim dim;
  SsaLevel level = SsaLevel::kLoop;
  bool reduced = false;
  int64_t size = 1;
  int64_t stride = 1;
  Expr value = nullptr;
};

struct SsaNest {
  const NestPlan* plan = nullptr;
  std::vector<SsaFactor> factors;
  bool reduces_over_threads = false;

  int64_t Size(SsaLevel level) const {
    int64_t size = 1;
    for (const SsaFactor& factor : factors) size *= factor.level == level ? factor.size : 1;
    return size;
  }
};

int64_t LargestDivisor(int64_t n, int64_t most) {
  int64_t best = 1;
  for (int64_t d = 1; d <= n / d; ++d) {
    if (n % d == 0) best = std::max({best, d <= most ? d : 1, n / d <= most ? n / d : 1});
  }
  return best;
}

SsaLevel LevelOf(const PlacedFactor& factor) {
  if (factor.IsThread()) return factor.of_launch ? SsaLevel::kSharedThreads : SsaLevel::kThreads;
  if (factor.reduced) return SsaLevel::kReducedLoop;
  if (factor.role == Role::kGrid) return SsaLevel::kGrid;
  return factor.InRegisters() ? SsaLevel::kRegisters : SsaLevel::kLoop;
}

// Each dim's outermost grid or loop factor takes what the others leave.
std::vector<SsaFactor> ExactFactors(const NestPlan& nest) {
  std::vector<SsaFactor> factors;
  for (const PlacedFactor& f : nest.factors)
    factors.push_back({f.dim, LevelOf(f), f.reduced, f.size});
  for (const Domain& dim : nest.domains) {
    // The launch's tile comes first, since all its nests must agree on that.
    int64_t tile = nest.Size([&](const auto& f) { return f.dim == dim.axes && !f.of_launch; });
    const bool tiled = std::ranges::any_of(
        nest.factors, [&](const PlacedFactor& f) { return f.of_launch && f.dim == dim.axes; });
    tile = tiled ? LargestDivisor(dim.extent, tile) : dim.extent;
    for (const bool of_launch : {false, true}) {
      int64_t rest = of_launch ? dim.extent / tile : tile;
      int outermost = -1;
      for (int i = Count(nest.factors) - 1; i >= 0; --i) {
        if (factors[i].dim != dim.axes || nest.factors[i].of_launch != of_launch) continue;
        factors[i].stride = (of_launch ? dim.extent : tile) / rest;
        rest /= factors[i].size = LargestDivisor(rest, factors[i].size);
        outermost = i;
      }
      if (rest == 1) continue;
      const SsaLevel level =
          dim.reduced ? SsaLevel::kReducedLoop : (of_launch ? SsaLevel::kGrid : SsaLevel::kLoop);
      if (factors[outermost].level == level) {
        factors[outermost].size *= rest;
      } else {
        factors.push_back(
            {dim.axes, level, dim.reduced, rest, (of_launch ? dim.extent : tile) / rest});
      }
    }
  }
  std::erase_if(factors, [](const SsaFactor& factor) { return factor.size == 1; });
  return factors;
}

class SsaPrinter {
 public:
  SsaPrinter(const Kernel& kernel, const Plan& plan) : kernel_(kernel), program_(plan.program) {
    int launches = 0;
    int64_t most_points = 0;
    for (const LaunchPlan& launch : plan.launches) {
      if (launch.nests[0].nest.combines) continue;
      ++launches;
      for (const NestPlan& nest : launch.nests) {
        nests_.push_back({&nest, ExactFactors(nest)});
        most_points =
            std::max(most_points, program_.Points(program_.stages[nest.nest.stages[0]].axes));
      }
    }
    // ug has one launch and no workspace. Small launches can take turns in one block.
    if (launches > 1 && most_points > kMostPointsInOneBlock)
      Refuse("ug's SSA cannot express this schedule's {} launches", launches);
    for (SsaNest& nest : nests_) {
      for (SsaFactor& factor : nest.factors) {
        if (launches > 1 && factor.level == SsaLevel::kGrid) factor.level = SsaLevel::kLoop;
        if (launches > 1 && factor.level == SsaLevel::kSharedThreads)
          factor.level = SsaLevel::kThreads;
      }
    }
    FitThreads();
  }

  std::string Print() {
    const SsaNest first = nests_.empty() ? SsaNest() : nests_[0];
    const int64_t blocks = first.Size(SsaLevel::kGrid);
    const int64_t threads = first.Size(SsaLevel::kSharedThreads) * team_;
    out_.emplace(b_, threads);
    DefineBuffers();
    block_ = out_->Block(blocks);
    thread_ = out_->Thread();
    for (SsaNest& nest : nests_) {
      if (&nest != nests_.data() && team_ > 1) out_->Barrier();
      PrintNest(nest);
    }
    std::vector<std::string> lines;
    for (const SsaWriter::Json& instr : out_->instrs()) lines.push_back(instr.dump());
    return fmt::format("{{\"grid\":{},\"block\":{},\"instrs\":[\n{}\n]}}\n", blocks, threads,
                       fmt::join(lines, ",\n"));
  }

 private:
  using Point = std::map<int, Expr>;
  struct Kept {
    int buffer = 0;
    int parts = 0;            // Where threads leave their partial results.
    bool per_thread = false;  // Each of the team has a copy.
    const SsaNest* nest = nullptr;
  };

  // No thread can sit idle, and no two may store one element. So a nest's threads stay threads only
  // if every nest has as many, and if those that reduce together store nothing. The rest are loops.
  void FitThreads() {
    const auto demote = [](SsaNest& nest, const auto& which) {
      for (SsaFactor& f : nest.factors) {
        if (which(f)) f.level = f.reduced ? SsaLevel::kReducedLoop : SsaLevel::kLoop;
      }
    };
    for (SsaNest& nest : nests_) {
      const bool stores = std::ranges::any_of(
          nest.plan->nest.stages, [&](int id) { return !program_.stages[id].IsTemporary(); });
      const auto reduces = [](const SsaFactor& f) {
        return f.reduced && (f.level == SsaLevel::kSharedThreads || f.level == SsaLevel::kThreads);
      };
      const auto spreads = [](const SsaFactor& f) {
        return !f.reduced && f.level == SsaLevel::kThreads;
      };
      if (stores || nests_.size() == 1 || std::ranges::any_of(nest.factors, spreads))
        demote(nest, reduces);
      nest.reduces_over_threads = std::ranges::any_of(nest.factors, reduces);
      while (nest.Size(SsaLevel::kRegisters) >
             (nest.plan->folds.empty() ? 1 : kMostSsaAccumulators))
        std::ranges::find(nest.factors, SsaLevel::kRegisters, &SsaFactor::level)->level =
            SsaLevel::kLoop;
    }
    team_ = nests_.empty() ? 1 : nests_[0].Size(SsaLevel::kThreads);
    if (std::ranges::all_of(
            nests_, [&](const SsaNest& nest) { return nest.Size(SsaLevel::kThreads) == team_; }))
      return;
    team_ = 1;
    for (SsaNest& nest : nests_) {
      demote(nest, [](const SsaFactor& f) { return f.level == SsaLevel::kThreads; });
      nest.reduces_over_threads = false;
    }
  }

  // The part of a dim that one block covers.
  static int64_t TileOf(const SsaNest& nest, const Dim& dim) {
    int64_t tile = 1;
    for (const SsaFactor& f : nest.factors) {
      if (f.dim == dim && f.level != SsaLevel::kGrid) tile = std::max(tile, f.size * f.stride);
    }
    return tile;
  }

  void DefineBuffers() {
    for (int i = 0; i < Count(kernel_.params); ++i) {
      if (kernel_.params[i].scalar)
        Refuse("ug's SSA cannot express a scalar argument, as `{}` is", kernel_.params[i].name);
      out_->DefineGlobal(i, kernel_.params[i].type);
    }
    std::vector<Expr> roots;
    for (const SsaNest& nest : nests_) {
      for (const int id : nest.plan->nest.stages) Append(roots, program_.stages[id].Roots());
      for (const int id : nest.plan->nest.stages) {
        const Stage& stage = program_.stages[id];
        const auto reads_it = [&](const SsaNest& other) {
          return &other != &nest && std::ranges::any_of(other.plan->nest.stages, [&](int reader) {
            return std::ranges::count(NodesOf(Op::kRead, program_.stages[reader].Roots()), id,
                                      &Node::temporary) > 0;
          });
        };
        if (!stage.IsTemporary()) continue;
        Kept kept = {.buffer = -1, .per_thread = nest.reduces_over_threads, .nest = &nest};
        int64_t size = kept.per_thread ? team_ : 1;
        for (const Domain& dim : nest.plan->domains)
          size *= dim.reduced ? 1 : TileOf(nest, dim.axes);
        if (std::ranges::any_of(nests_, reads_it))
          kept.buffer = out_->DefineLocal(size, stage.value->type);
        if (kept.per_thread && !stage.reduced.empty())
          kept.parts = out_->DefineLocal(size, stage.value->type);
        kept_[id] = kept;
      }
    }
    const auto picks_float = [](Expr node) {
      const bool masked = node->IsAccess() && !node->mask()->IsConst();
      return IsFloat(node->type) && (masked || node->op == Op::kSelect);
    };
    if (std::ranges::any_of(Reachable(roots), picks_float)) out_->NeedFloatSelects();
  }

  // Gives the factors of a level the digits of `number`.
  void Spread(SsaNest& nest, SsaLevel level, Expr number) {
    for (auto factor = nest.factors.rbegin(); factor != nest.factors.rend(); ++factor) {
      if (factor->level != level) continue;
      factor->value = b_.Mod(number, factor->size);
      number = b_.Div(number, factor->size);
    }
  }

  void InLoops(SsaNest& nest, SsaLevel level, const std::function<void()>& body) {
    int loops = 0;
    for (SsaFactor& factor : nest.factors) {
      if (factor.level != level) continue;
      factor.value = out_->BeginLoop(factor.size);
      ++loops;
    }
    body();
    while (loops-- > 0) out_->EndLoop();
  }

  Point PointAt(SsaNest& nest, int64_t in_registers, bool with_reduced) {
    Spread(nest, SsaLevel::kRegisters, b_.Int(in_registers));
    Point point;
    for (const Domain& dim : nest.plan->domains) {
      if (dim.reduced && !with_reduced) continue;
      Expr rest = b_.Int(0);
      for (const SsaFactor& f : nest.factors) {
        if (f.dim == dim.axes) rest = b_.Add(rest, b_.Mul(f.value, f.stride));
      }
      for (auto axis = dim.axes.rbegin(); axis != dim.axes.rend(); ++axis) {
        point[*axis] = b_.Mod(rest, program_.axes[*axis].extent);
        rest = b_.Div(rest, program_.axes[*axis].extent);
      }
    }
    return point;
  }

  Expr ElementOf(int stage, const Point& point, Expr teammate) {
    const Kept& kept = kept_.at(stage);
    Expr element = b_.Int(0);
    for (const Domain& dim : kept.nest->plan->domains) {
      if (dim.reduced) continue;
      Expr along = b_.Int(0);
      for (const int axis : dim.axes)
        along = b_.Add(b_.Mul(along, program_.axes[axis].extent), point.at(axis));
      const int64_t tile = TileOf(*kept.nest, dim.axes);
      element = b_.Add(b_.Mul(element, tile), b_.Mod(along, tile));
    }
    return kept.per_thread ? b_.Add(b_.Mul(element, team_), teammate) : element;
  }

  Expr ValueAt(Expr value, const Point& point, const std::map<int, Expr>& known) {
    return Rewriter(b_, [&](Expr node, Rewriter& self) -> Expr {
      if (node->op == Op::kVar) return point.at(node->var());
      if (node->op == Op::kLoad)
        return b_.Load(program_.positions[node->buffer()], node->type, self(node->args[0]),
                       self(node->mask()));
      if (node->op != Op::kRead) return nullptr;
      if (known.contains(node->temporary()))
        return b_.Select(self(node->mask()), known.at(node->temporary()), b_.Number(0, node->type));
      Point read;
      for (size_t i = 0; i + 1 < node->args.size(); ++i)
        read[program_.stages[node->temporary()].axes[i]] = self(node->args[i]);
      return b_.Load(kept_.at(node->temporary()).buffer, node->type,
                     ElementOf(node->temporary(), read, Teammate()), self(node->mask()));
    })(value);
  }

  Expr Teammate() { return b_.Mod(thread_, team_); }

  Expr CombinedOverTeam(int id, const Point& point, Expr own) {
    const Op op = program_.stages[id].reduction;
    out_->Store(kept_[id].parts, ElementOf(id, point, Teammate()), own);
    out_->Barrier();
    const Expr total = out_->DefineAcc(b_.Identity(op, own->type));
    const Expr teammate = out_->BeginLoop(team_);
    out_->Assign(
        total,
        b_.Apply(op, {total, b_.Load(kept_[id].parts, own->type, ElementOf(id, point, teammate))}));
    out_->EndLoop();
    return total;
  }

  void Finish(const SsaNest& nest, const Point& point, std::map<int, Expr> known) {
    std::vector<Store> stores;
    for (const int id : nest.plan->nest.stages) {
      const Stage& stage = program_.stages[id];
      for (const Store& store : stage.stores) {
        stores.push_back({program_.positions[store.param], ValueAt(store.index, point, known),
                          ValueAt(store.value, point, known)});
      }
      if (!stage.IsTemporary()) continue;
      if (stage.reduced.empty()) known[id] = ValueAt(stage.value, point, known);
      if (!stage.reduced.empty() && nest.reduces_over_threads)
        known[id] = CombinedOverTeam(id, point, known[id]);
      if (kept_[id].buffer >= 0)
        stores.push_back({kept_[id].buffer, ElementOf(id, point, Teammate()), known[id]});
    }
    // A buffer that is updated in place is read before it is written.
    for (const Store& store : stores) out_->Evaluate(store.value);
    for (const Store& store : stores) out_->Store(store.param, store.index, store.value);
  }

  void PrintNest(SsaNest& nest) {
    Spread(nest, SsaLevel::kGrid, block_);
    Spread(nest, SsaLevel::kSharedThreads, b_.Div(thread_, team_));
    Spread(nest, SsaLevel::kThreads, Teammate());
    InLoops(nest, SsaLevel::kLoop, [&] {
      std::vector<std::map<int, Expr>> sums(nest.Size(SsaLevel::kRegisters));
      for (auto& at_point : sums) {
        for (const int id : nest.plan->folds) {
          const Stage& stage = program_.stages[id];
          at_point[id] = out_->DefineAcc(b_.Identity(stage.reduction, stage.value->type));
        }
      }
      InLoops(nest, SsaLevel::kReducedLoop, [&] {
        for (int i = 0; i < Count(sums); ++i) {
          for (const auto& [id, sum] : sums[i]) {
            const Stage& stage = program_.stages[id];
            out_->Assign(sum, b_.Apply(stage.reduction,
                                       {sum, ValueAt(stage.value, PointAt(nest, i, true), {})}));
          }
        }
      });
      for (int i = 0; i < Count(sums); ++i) Finish(nest, PointAt(nest, i, false), sums[i]);
    });
  }

  const Kernel& kernel_;
  const Program& program_;
  Builder b_;
  std::optional<SsaWriter> out_;
  std::vector<SsaNest> nests_;
  std::map<int, Kept> kept_;  // By stage.
  int64_t team_ = 1;          // The threads that each nest spreads its own factors over.
  Expr block_ = nullptr;
  Expr thread_ = nullptr;
};

}  // namespace

std::string PrintSsa(const Kernel& kernel, const Plan& plan) {
  if (!kernel.sizes.empty()) {
    Refuse("ug's SSA cannot express a run-time size, as `{0}` is; fix it with -D {0}={1}",
           kernel.sizes[0].name, kernel.sizes[0].typical);
  }
  for (const Stage& stage : plan.program.stages) {
    if (stage.IsScan() || stage.Scatters()) {
      Refuse("ug-tune cannot write a {}, as `{}` is, in ug's SSA",
             stage.IsScan() ? "scan" : "scatter", stage.name);
    }
  }
  return SsaPrinter(kernel, plan).Print();
}

}  // namespace ugtune
