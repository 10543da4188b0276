#include "codegen/loops/loops.h"

#include <fmt/format.h>

#include <cmath>
#include <utility>

#include "ir/expr/assumptions.h"

namespace ugtune {
namespace {

// A fold is written out, so this keeps the code of a bound in step with that of a large tile.
constexpr int64_t kMostFoldedBounds = 256;

// `index`, with its terms from data folded over `vars`, whose ranges say nothing of those.
Expr WithDataFolded(Builder& builder, Expr index, const std::vector<int>& vars, Op op) {
  const Expr data = builder.Sum(Linear::Of(index).Where(
      [&](Expr term, int64_t) { return Intersects(term->vars, vars) && IsFromData(term); }));
  const std::vector<Expr> over = Filter(NodesOf(Op::kVar, {data}), [&](Expr var) {
    return data->Uses(var) && Contains(vars, var->var());
  });
  if (over.empty() || Product(Map(over, &Node::extent)) > kMostFoldedBounds) return index;
  Expr folded = data;
  for (const Expr var : over) folded = builder.Reduce(op, folded, var);
  return builder.Add(builder.Sub(index, data), folded);
}

}  // namespace

Expr Routine::NewVar(std::string name, int64_t extent) {
  var_names.push_back(fmt::format("{}_{}", std::move(name), var_names.size()));
  return builder->Var(Count(var_names) - 1, extent);
}

int Routine::NewBuffer(Buffer buffer) {
  // The number keeps names distinct from each other, and from every keyword of C.
  buffer.name = fmt::format("{}_b{}", buffer.name, buffers.size());
  buffers.push_back(std::move(buffer));
  return Count(buffers) - 1;
}

Expr Routine::Warp() {
  if (warp == nullptr)
    warp =
        NewVar("warp", (thread->extent() + (has_producer ? kWarpgroupThreads : 0)) / kWarpThreads);
  return warp;
}

std::vector<Block*> Stmt::Blocks() {
  if (auto* loop = std::get_if<For>(this)) return {&loop->body};
  if (auto* branch = std::get_if<If>(this)) return {&branch->then, &branch->otherwise};
  if (auto* pipeline = std::get_if<Pipeline>(this)) return {&pipeline->copies, &pipeline->body};
  if (auto* every = std::get_if<Every>(this)) return {&every->body};
  if (auto* ring = std::get_if<Ring>(this)) return {&ring->body};
  if (auto* products = std::get_if<Products>(this)) return {&products->body};
  return {};
}

std::vector<const Block*> Stmt::Blocks() const {
  const std::vector<Block*> blocks = const_cast<Stmt*>(this)->Blocks();
  return {blocks.begin(), blocks.end()};
}

Block RewriteBottomUp(Block block, const std::function<Block(Stmt)>& rewrite) {
  Block result;
  for (Stmt& stmt : block) {
    for (Block* inner : stmt.Blocks()) *inner = RewriteBottomUp(std::move(*inner), rewrite);
    Append(result, rewrite(std::move(stmt)));
  }
  return result;
}

Block RewriteValues(const Block& block, Rewriter& rewriter) {
  return RewriteBottomUp(block, [&](Stmt stmt) -> Block {
    if (auto* assign = std::get_if<Assign>(&stmt)) {
      for (Write& write : assign->writes) write = write.Rewritten(rewriter);
      std::erase_if(assign->writes, [](const Write& write) { return write.mask->IsConst(0); });
    } else if (auto* call = std::get_if<Intrinsic>(&stmt)) {
      for (Intrinsic::Operand& operand : call->operands) operand.value = rewriter(operand.value);
    } else if (auto* ring = std::get_if<Ring>(&stmt)) {
      for (Ring::Box& box : ring->boxes) box.coordinates = rewriter(box.coordinates);
    } else if (auto* loop = std::get_if<For>(&stmt)) {
      loop->begin = rewriter(loop->begin);
      loop->end = rewriter(loop->end);
    } else if (auto* branch = std::get_if<If>(&stmt)) {
      branch->test = rewriter(branch->test);
      if (branch->test->IsConst())
        return branch->test->IsConst(1) ? branch->then : branch->otherwise;
    }
    return {std::move(stmt)};
  });
}

void ForEach(const Block& block, const std::function<void(const Stmt&)>& visit) {
  for (const Stmt& stmt : block) {
    visit(stmt);
    for (const Block* inner : stmt.Blocks()) ForEach(*inner, visit);
  }
}

int PendingAfter(const Block& block) {
  if (block.empty()) return 0;
  if (const Ring* ring = block.back().As<Ring>()) return PendingAfter(ring->body);
  const Products* products = block.back().As<Products>();
  return products == nullptr ? 0 : products->pending;
}

std::vector<Expr> ValuesOf(const Assign& assign) {
  std::vector<Expr> values;
  for (const Write& write : assign.writes) Append(values, {write.index, write.value, write.mask});
  return values;
}

std::set<int> ReadBy(const Block& block) {
  std::set<int> buffers;
  for (const Assign* assign : All<Assign>(block)) {
    for (const Expr value : ValuesOf(*assign))
      buffers.insert(value->buffers.begin(), value->buffers.end());
  }
  for (const Intrinsic* call : All<Intrinsic>(block))
    buffers.insert(call->reads.begin(), call->reads.end());
  return buffers;
}

std::set<int> WrittenBy(const Block& block) {
  std::set<int> buffers;
  for (const Assign* assign : All<Assign>(block)) {
    for (const Write& write : assign->writes) {
      if (write.kind != Write::Kind::kPrefetch) buffers.insert(write.buffer);
    }
  }
  for (const Intrinsic* call : All<Intrinsic>(block))
    buffers.insert(call->writes.begin(), call->writes.end());
  return buffers;
}

Expr MaskLoads(const Routine& routine, Expr value, Expr test, const std::vector<int>& vars) {
  Builder& b = *routine.builder;
  return Rewriter(b, [&](Expr node, Rewriter& self) -> Expr {
    if (!Intersects(node->vars, vars)) return node;
    if (node->op != Op::kLoad || routine.InRegisters(node->buffer())) return nullptr;
    return b.Rebuild(node, {self(node->index()), b.And(self(node->mask()), test)});
  })(value);
}

bool IsIndexTest(Expr test) {
  return test->op == Op::kLt && test->args[0]->type == DType::kI64 && test->args[1]->IsConst();
}

Expr Extreme(Builder& builder, Expr index, const std::vector<int>& vars, bool greatest) {
  if (!index->range.Within({INT64_MIN / 4, INT64_MAX / 4})) return nullptr;
  index = WithDataFolded(builder, index, vars, greatest ? Op::kMax : Op::kMin);
  const Linear varying =
      Linear::Of(index).Where([&](Expr term, int64_t) { return Intersects(term->vars, vars); });
  const Interval reach = builder.Sum(varying)->range;
  return builder.Add(builder.Sum(Linear::Of(index).Add(varying, -1)),
                     greatest ? reach.max : reach.min);
}

Expr HoldsOver(Builder& builder, Expr test, const std::vector<int>& vars, bool throughout) {
  Expr holds = builder.Bool(true);
  for (const Expr part : Conjuncts(test)) {
    const Expr extreme =
        IsIndexTest(part) ? Extreme(builder, part->args[0], vars, throughout) : nullptr;
    holds = builder.And(holds, extreme == nullptr ? builder.Bool(!throughout)
                                                  : builder.Less(extreme, part->args[1]));
  }
  return holds;
}

std::vector<Digits> EachValueOf(Builder& builder, const std::vector<Expr>& vars) {
  std::vector<Digits> all(1);
  for (const Expr var : vars) {
    for (Digits digits : std::exchange(all, {})) {
      for (int64_t i = 0; i < var->extent(); ++i) {
        digits[var->var()] = builder.Int(i);
        all.push_back(digits);
      }
    }
  }
  return all;
}

Expr NonFiniteIn(Builder& builder, DType type, const std::vector<Expr>& words,
                 const std::vector<Expr>& vars) {
  const auto word = [&](uint32_t bits) { return builder.Int(bits, DType::kU32); };
  uint32_t exponents = 0;
  for (int i = 0; i < 4 / SizeOf(type); ++i) StoreReal(&exponents, i, type, INFINITY);
  // Adding one to a full exponent carries into the place of the sign.
  const uint32_t ones = exponents & ~(exponents << 1);
  Expr carries = word(0);
  for (const Expr value : words)
    carries = builder.Or(carries, builder.Add(builder.And(value, word(exponents)), word(ones)));
  Expr found = builder.And(carries, word(exponents + ones));
  for (const Expr var : vars) {
    if (found->Uses(var)) found = builder.Reduce(Op::kMax, found, var);
  }
  return found;
}

Expr FromLane(Builder& builder, Expr value, int64_t distance) {
  return builder.Intern(
      {.op = Op::kLaneXor, .type = value->type, .integer = distance, .args = {value}});
}

Expr FoldLanes(Builder& builder, Op op, Expr value, int64_t count, int64_t stride) {
  for (int64_t bit = count / 2; bit > 0; bit /= 2)
    value = builder.Apply(op, {value, FromLane(builder, value, bit * stride)});
  return value;
}

Expr RoundToTf32(Builder& builder, Expr value) {
  const Expr bits = builder.Add(builder.Bitcast(DType::kU32, value), 0x1000);
  const Expr rounded = builder.And(bits, builder.Int(0xffffe000, DType::kU32));
  return builder.Select(builder.Apply(Op::kEq, {value, value}),
                        builder.Bitcast(DType::kF32, rounded), builder.Real(NAN, DType::kF32));
}

std::pair<Expr, int64_t> SplitOffset(Builder& builder, Expr index) {
  Linear sum = Linear::Of(index);
  const int64_t constant = std::exchange(sum.constant, 0);
  return {builder.Sum(std::move(sum)), constant};
}

}  // namespace ugtune
