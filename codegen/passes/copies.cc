#include <numeric>
#include <optional>

#include "codegen/passes/passes.h"

namespace ugtune {
namespace {

// Outside a pipeline, a thread loads this many chunks before it stores any: 32 registers.
constexpr int64_t kChunksInFlight = 8;
// Loops this short, such as a convolution's window, are written out so that their masks fold.
constexpr int64_t kMostRepeatedCopies = 4;

// The copy of all the values of `lane` as one instruction, if the target has one that fits.
std::optional<Write> Asynchronous(const Routine& routine, const Target& target, Write write,
                                  Expr lane) {
  Builder& b = *routine.builder;
  const Expr load = write.value;
  const int width = static_cast<int>(lane->range.max) + 1;
  const int bytes = width * SizeOf(load->type);
  if (!target.Has(kAsyncCopies) || load->op != Op::kLoad || bytes < 4 || bytes > kChunkBytes)
    return std::nullopt;
  const Buffer& source = routine.buffers[load->buffer()];
  if (!source.IsGlobal() ||
      (source.space == Space::kParam && width > 1 && bytes > target.alignment))
    return std::nullopt;
  write.kind = Write::Kind::kCopy;
  if (width == 1) return write;
  Rewriter first = Substitution(b, {{lane->var(), b.Int(0)}});
  const auto is_chunk = [&](Expr index) {
    return Linear::Of(index).Stride(lane->var()) == 1 && first(index)->multiple % width == 0;
  };
  if (!is_chunk(write.index) || !is_chunk(load->index()) || load->mask()->Uses(lane))
    return std::nullopt;
  write.index = first(write.index);
  write.value = b.Load(load->buffer(), load->type, first(load->index()), load->mask(), width);
  return write;
}

// Neighbouring threads take neighbouring chunks of the source.
Stmt OverThreads(Routine& routine, const Target& target, const Copy& copy) {
  Builder& b = *routine.builder;
  const std::vector<Expr> sizes = Map(copy.digits, &Copy::Digit::var);
  const std::vector<int> vars = Map(sizes, &Node::var);
  const int64_t elements = Product(Map(sizes, &Node::extent));
  const int64_t width = !vars.empty() && sizes.back()->extent() % copy.width == 0 ? copy.width : 1;
  const int64_t passes = CeilDiv(elements / width, routine.threads);
  const int64_t rounds = copy.in_pipeline ? 1 : CeilDiv(passes, kChunksInFlight);
  const Expr round = routine.NewVar("round", rounds);
  const Expr pass = routine.NewVar("pass", CeilDiv(passes, rounds));
  const Expr lane = routine.NewVar("element", width);
  const Expr chunk = b.Add(
      b.Mul(b.Add(b.Mul(round, CeilDiv(passes, rounds)), pass), routine.threads), routine.thread);

  std::map<int, Expr> digits;
  Expr rest = chunk;
  for (int i = Count(vars) - 1; i >= 0; --i) {
    const bool innermost = i + 1 == Count(vars);
    const int64_t chunks = sizes[i]->extent() / (innermost ? width : 1);
    const Expr digit = i == 0 ? rest : b.Mod(rest, chunks);
    digits[vars[i]] = innermost ? b.Add(b.Mul(digit, width), lane) : digit;
    rest = b.Div(rest, chunks);
  }
  Write write = copy.write;
  write.mask = b.Less(chunk, elements / width);
  write.value = MaskLoads(routine, write.value, write.mask, vars);
  Rewriter in_thread = Substitution(b, digits);
  Assign assign = {.writes = {write.Rewritten(in_thread)}, .unrolled = {pass, lane}};
  if (const auto direct = Asynchronous(routine, target, assign.writes[0], lane);
      direct && copy.in_pipeline)
    assign = {.writes = {*direct}, .unrolled = {pass}};
  std::erase_if(assign.unrolled, [](Expr var) { return var->IsConst(); });
  return rounds == 1 ? Stmt(assign) : For{round, b.Int(0), b.Int(rounds), false, {assign}};
}

// Vectors run along the tile's rows. If the source's run another way, a square is transposed.
Block InLoops(Routine& routine, const Copy& copy) {
  Builder& b = *routine.builder;
  Assign assign = {.splits_edges = true};
  std::map<int, Expr> digits;
  std::vector<Expr> loops;
  std::map<Expr, Expr> ends;
  for (const auto& [var, run, end] : copy.digits) {
    const int64_t width =
        run == Copy::Run::kNeither ? 1 : std::gcd<int64_t>(copy.width, var->extent());
    const Expr inner = routine.NewVar(run == Copy::Run::kInTile ? "element" : "column", width);
    if (run == Copy::Run::kInTile) routine.vector_vars.push_back(assign.lane = inner);
    if (run == Copy::Run::kInSource) assign.unrolled.push_back(inner);
    loops.push_back(routine.NewVar("copy", var->extent() / width));
    digits[var->var()] = b.Add(b.Mul(loops.back(), width), inner);
    if (end != nullptr) ends[loops.back()] = b.Div(b.Add(end, width - 1), width);
  }
  Rewriter in_loops = Substitution(b, digits);
  assign.writes = {copy.write.Rewritten(in_loops)};
  Block block = {assign};
  int64_t copies = 1;
  for (auto var = loops.rbegin(); var != loops.rend(); ++var) {
    if ((*var)->IsConst()) continue;
    copies *= (*var)->extent();
    const bool repeats = copies <= kMostRepeatedCopies && assign.unrolled.empty();
    Expr end = b.Int((*var)->extent());
    if (!repeats && ends.contains(*var)) end = b.Min(end, ends.at(*var));
    block = {For{*var, b.Int(0), end, repeats, std::move(block)}};
  }
  return block;
}

}  // namespace

Block LowerCopies(Routine& routine, const Target& target) {
  return RewriteBottomUp(routine.body, [&](Stmt stmt) -> Block {
    const Copy* copy = stmt.As<Copy>();
    if (copy == nullptr) return {std::move(stmt)};
    return target.gpu ? Block{OverThreads(routine, target, *copy)} : InLoops(routine, *copy);
  });
}

}  // namespace ugtune
