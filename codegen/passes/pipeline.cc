#include <algorithm>

#include "codegen/passes/passes.h"

namespace ugtune {
namespace {

// A pipeline's copies for one step. Other work goes between the two.
struct Halves {
  Block start;
  Block finish;
  bool asynchronous = false;
};

// Unless a copy is asynchronous, just its loads start early, into registers: any work on their
// values would wait for them.
Halves HalvesOf(Routine& routine, const Block& copies) {
  Builder& b = *routine.builder;
  Halves halves;
  for (const Stmt& stmt : copies) {
    Assign copy = *stmt.As<Assign>();
    if (copy.writes[0].kind == Write::Kind::kCopy) {
      halves.start.push_back(stmt);
      halves.asynchronous = true;
      continue;
    }
    Expr slot = b.Int(0);
    for (const Expr var : copy.unrolled) slot = b.Add(b.Mul(slot, var->extent()), var);
    Assign loads = {.unrolled = copy.unrolled};
    copy.writes[0].value = Rewriter(b, [&](Expr node, Rewriter&) -> Expr {
      if (node->op != Op::kLoad) return nullptr;
      const int held =
          routine.NewBuffer({"next", node->type, Space::kRegister, slot->range.max + 1});
      loads.writes.push_back({held, slot, node, b.Bool(true)});
      return b.Load(held, node->type, slot);
    })(copy.writes[0].value);
    halves.start.emplace_back(std::move(loads));
    halves.finish.emplace_back(std::move(copy));
  }
  return halves;
}

// `half` for that step of the loop, if there is such a step.
Block ForStep(Builder& b, Block half, const For& loop, Expr step) {
  const Expr exists = b.Less(step, loop.end);
  if (half.empty() || exists->IsConst(0)) return {};
  for (Stmt& stmt : half) std::get<Assign>(stmt).runs_ahead = step->Uses(loop.var);
  Rewriter at_step = Substitution(b, {{loop.var->var(), step}});
  half = RewriteValues(half, at_step);
  return exists->IsConst(1) ? half : Block{If{exists, half, {}}};
}

// Products that run on into the next step keep their slot for it.
int StepsAhead(const Pipeline& pipeline) {
  return pipeline.depth - 1 - PendingAfter(pipeline.body);
}

Block FirstCopies(Builder& b, const Halves& halves, const For& loop, int steps) {
  Block block;
  for (int step = 0; step < steps; ++step) {
    Append(block, ForStep(b, halves.start, loop, b.Add(loop.begin, step)));
    Append(block, ForStep(b, halves.finish, loop, b.Add(loop.begin, step)));
    if (halves.asynchronous) block.emplace_back(CopyFence{});
  }
  return block;
}

// One barrier says both that this step's tiles have arrived, and that all threads are done with
// those of the step before.
Block SteadyStep(Builder& b, const Halves& halves, const For& loop, const Pipeline& pipeline) {
  const Expr ahead = b.Add(loop.var, StepsAhead(pipeline));
  Block block;
  if (halves.asynchronous) block.emplace_back(CopyFence{true, StepsAhead(pipeline) - 1});
  block.emplace_back(Barrier{});
  Append(block, ForStep(b, halves.start, loop, ahead));
  if (halves.asynchronous) block.emplace_back(CopyFence{});
  Append(block, pipeline.body);
  Append(block, ForStep(b, halves.finish, loop, ahead));
  return block;
}

// As early as their sources allow, and after any other pipeline's.
void InsertEarly(Block& block, Block copies) {
  const std::set<int> sources = ReadBy(copies);
  const auto must_precede = [&](const Stmt& stmt) {
    const Block one = {stmt};
    return !All<Barrier>(one).empty() || !All<CopyFence>(one).empty() ||
           Intersects(WrittenBy(one), sources);
  };
  block.insert(std::find_if(block.rbegin(), block.rend(), must_precede).base(), copies.begin(),
               copies.end());
}

Block WithPipelines(Routine& routine, Block block) {
  Block result;
  for (Stmt& stmt : block) {
    for (Block* inner : stmt.Blocks()) *inner = WithPipelines(routine, std::move(*inner));
    For* loop = std::get_if<For>(&stmt);
    for (Stmt& part : loop == nullptr ? Block() : std::exchange(loop->body, {})) {
      const Pipeline* pipeline = part.As<Pipeline>();
      if (pipeline == nullptr) {
        loop->body.push_back(std::move(part));
        continue;
      }
      const Halves halves = HalvesOf(routine, pipeline->copies);
      InsertEarly(result, FirstCopies(*routine.builder, halves, *loop, StepsAhead(*pipeline)));
      Append(loop->body, SteadyStep(*routine.builder, halves, *loop, *pipeline));
    }
    result.push_back(std::move(stmt));
  }
  return result;
}

}  // namespace

Block LowerPipelines(Routine& routine, const Target& /*target*/) {
  return WithPipelines(routine, routine.body);
}

}  // namespace ugtune
