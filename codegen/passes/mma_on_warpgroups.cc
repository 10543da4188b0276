// A warpgroup's products, which find their tiles through descriptors.
#include <algorithm>
#include <bit>

#include "codegen/passes/mma.h"
#include "codegen/target/target.h"

namespace ugtune {
namespace {

// `value` is the same in a whole warpgroup. This lets the compiler see it.
Expr Uniform(Routine& routine, Expr value) {
  if (!value->Uses(routine.thread)) return value;
  Builder& b = *routine.builder;
  const Expr first = b.Mul(routine.Warp(), kWarpThreads);
  return Substitution(b, {{routine.thread->var(), first}})(value);
}

// The same work, with each warp running the atom that this one is made of. Sums stay where they
// are.
Mma SharedAmongWarps(Routine& routine, const Mma& mma) {
  Builder& b = *routine.builder;
  const Atom& atom = *std::ranges::find_if(Atoms(), [&](const Atom& row) {
    return row.threads == kWarpThreads && row.format == mma.atom->format &&
           row.depth() == mma.atom->depth();
  });
  Mma shared = mma;
  shared.atom = &atom;
  Expr first_column = b.Int(0);
  if (mma.atom->columns() > atom.columns()) {
    const auto slot = shared.slots.end() - 2;
    first_column = b.Mul(*slot, atom.columns());
    shared.unrolled.push_back(shared.b.next = *slot);
    shared.slots.erase(slot);
  }
  shared.a.side = routine.NewVar("row", atom.rows());
  shared.b.side = routine.NewVar("column", atom.columns());
  const Expr warp = b.Div(b.Mod(routine.thread, kWarpgroupThreads), kWarpThreads);
  Rewriter here =
      Substitution(b, {{mma.a.side->var(), b.Add(b.Mul(warp, atom.rows()), shared.a.side)},
                       {mma.b.side->var(), b.Add(first_column, shared.b.side)}});
  // Every warp holds its elements in the same registers as the first.
  Rewriter in_first_warp = Substitution(b, {{mma.a.side->var(), shared.a.side}});
  Rewriter rewrite(b, [&](Expr node, Rewriter&) -> Expr {
    if (node->op == Op::kLoad && routine.InRegisters(node->buffer())) return in_first_warp(node);
    return node->op == Op::kVar ? here(node) : nullptr;
  });
  shared.counts = rewrite(mma.counts);
  for (const auto& [factor, whole] : {std::pair{&shared.a, &mma.a}, std::pair{&shared.b, &mma.b}}) {
    factor->value = rewrite(whole->value);
    if (whole->contiguous == whole->side) factor->contiguous = factor->side;
  }
  return shared;
}

class ProductsBuilder {
 public:
  explicit ProductsBuilder(Routine& routine) : routine_(routine), b_(*routine.builder) {}

  void Add(const Mma& mma, const Digits& repeat) {
    const bool in_panels = mma.a.panels.bytes > 0;
    const std::vector<Expr> fragment =
        in_panels ? std::vector<Expr>() : RegistersOfA(routine_, SharedAmongWarps(routine_, mma));
    for (Digits digits : EachValueOf(b_, mma.unrolled)) {
      digits.insert(repeat.begin(), repeat.end());
      for (const Expr var : {mma.a.side, mma.b.side, mma.depth}) digits[var->var()] = b_.Int(0);
      Rewriter here = Substitution(b_, digits);
      Intrinsic call = {
          std::string(in_panels ? "wgmma_" : "wgmma_from_registers_").append(mma.atom->format)};
      if (in_panels) AddDescriptor(call, mma.a, here);
      for (const Expr value : here(fragment))
        AddRegister(call, Holding(value, mma.atom->type == DType::kF32));
      AddDescriptor(call, mma.b, here);
      for (const Expr sum : SumsOf(b_, mma)) AddRegister(call, here(sum));
      call.writes = {mma.sums->buffer()};
      products_.body.emplace_back(std::move(call));
    }
  }

  Block Finish() const {
    return fragments_.writes.empty() ? Block{products_} : Block{fragments_, products_};
  }

 private:
  // Addresses and strides count 16-byte chunks.
  void AddDescriptor(Intrinsic& call, const Mma::Factor& factor, Rewriter& here) {
    const Mma::Panels& panels = factor.panels;
    const int tile = factor.value->buffer();
    const int chunk = kChunkBytes / SizeOf(factor.value->type);
    const bool transposed = factor.contiguous == factor.side;
    const int64_t to_next_panel = transposed ? panels.stride / chunk : 1;
    const int64_t to_next_rows = kPanelRows * panels.bytes / kChunkBytes;
    const uint64_t swizzle = std::bit_width(static_cast<unsigned>(kBankRowBytes / panels.bytes));

    const auto [varying, constant] =
        SplitOffset(b_, b_.Div(Uniform(routine_, here(panels.element)), chunk));
    const Expr address = b_.Intern({.op = Op::kScalar, .type = DType::kU32, .id = tile});
    const Expr start = b_.Add(b_.Div(address, kChunkBytes), b_.Cast(DType::kU32, varying));
    const Expr low = b_.Add(start, constant + (to_next_panel << 16));
    const auto high = static_cast<int64_t>(swizzle << 62 | to_next_rows << 32);
    call.operands.push_back({b_.Or(b_.Cast(DType::kI64, low), b_.Int(high))});
    call.constants.push_back(transposed ? 1 : 0);
    call.reads.push_back(tile);
  }

  void AddRegister(Intrinsic& call, Expr load) {
    call.operands.push_back(RegisterOf(load->buffer(), load->index()));
    if (used_.insert(load).second) products_.registers.push_back(call.operands.back());
  }

  // A register that keeps `value` until the products are done.
  Expr Holding(Expr value, bool as_tf32) {
    if (as_tf32) value = b_.Bitcast(DType::kU32, RoundToTf32(b_, b_.Bitcast(DType::kF32, value)));
    std::vector<Write>& writes = fragments_.writes;
    auto write = std::ranges::find(writes, value, &Write::value);
    if (write == writes.end()) {
      const int buffer = writes.empty()
                             ? routine_.NewBuffer({"fragment", DType::kU32, Space::kRegister})
                             : writes[0].buffer;
      write = writes.insert(
          write, {buffer, b_.Int(routine_.buffers[buffer].elements++), value, b_.Bool(true)});
    }
    return b_.Load(write->buffer, DType::kU32, write->index);
  }

  Routine& routine_;
  Builder& b_;
  Assign fragments_;
  Products products_;
  std::set<Expr> used_;
};

}  // namespace

// A step with void terms needs both factors in registers, so there the warps go by themselves.
Block OnWarpgroup(Routine& routine, const std::vector<Mma>& steps,
                  const std::vector<Expr>& repeats) {
  Builder& b = *routine.builder;
  ProductsBuilder products(routine);
  for (const Digits& repeat : EachValueOf(b, repeats)) {
    for (const Mma& mma : steps) products.Add(mma, repeat);
  }
  Expr counts = b.Bool(true);
  for (const Mma& mma : steps)
    counts = b.And(counts, CountsOver(b, mma, Map(repeats, &Node::var), true));
  if (counts->IsConst(1)) return products.Finish();
  Block masked = Map(steps, [&](const Mma& mma) {
    return OnWarpWithVoidTerms(routine, SharedAmongWarps(routine, mma));
  });
  for (const Expr var : repeats)
    masked = {For{var, b.Int(0), b.Int(var->extent()), true, std::move(masked)}};
  if (counts->IsConst(0)) return masked;
  return {If{Uniform(routine, counts), products.Finish(), std::move(masked)}};
}

}  // namespace ugtune
