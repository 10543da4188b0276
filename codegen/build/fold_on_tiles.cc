// A sum of products, in AMX's tile registers. Whatever reads the sums takes them from scratch
// memory, one row at a time.
#include <algorithm>

#include "base/error.h"
#include "codegen/build/folds.h"

namespace ugtune {
namespace {

// Gives the tiles of one factor their turns in some registers.
class OperandRegisters {
 public:
  OperandRegisters(int first, int count) : first_(first), held_(count) {}

  // The register for `tile`, and whether it must be loaded first.
  std::pair<int, bool> For(Expr tile) {
    const bool missing = !Contains(held_, tile);
    if (missing) held_[loads_++ % held_.size()] = tile;
    return {first_ + IndexOf(held_, tile), missing};
  }

 private:
  int first_;
  std::vector<Expr> held_;
  size_t loads_ = 0;
};

Intrinsic::Operand Constant(Builder& b, int64_t value) { return {b.Int(value, DType::kI32)}; }

}  // namespace

Expr Folds::InScratch(const Memory& memory, bool with_reduced) const {
  const auto numbers = [&](const PlacedFactor& f) {
    return NestPlan::NumbersTileSums(f) && (with_reduced || !f.reduced);
  };
  return b_.Load(context_.launch().BufferFor(memory), memory.type, context_.Number(numbers));
}

Expr Folds::AtomVariable(const Dim& dim) const {
  const auto is_it = [&](const PlacedFactor& f) { return f.of_atom && f.dim == dim; };
  return Linear::Of(context_.Digit(*std::ranges::find_if(nest_.factors, is_it))).terms[0].first;
}

Expr Folds::WordsInLanes(Expr of_a) const {
  return Substitution(
      b_, {{AtomVariable(nest_.atom.depth)->var(), AtomVariable(nest_.atom.columns)}})(of_a);
}

For Folds::Along(const Dim& dim, Block body) const {
  return {AtomVariable(dim), b_.Int(0), b_.Int(kTileSide), false, std::move(body)};
}

// In the order of their registers.
std::vector<Folds::TileProduct> Folds::TileProducts() const {
  std::vector<TileProduct> products;
  for (const Digits& digits : EachValueOf(b_, context_.OverTile({}, true).unrolled)) {
    Rewriter here = Substitution(b_, digits);
    for (const Fold& fold : folds_) {
      const auto [a, b] = DotOf(fold).factors;
      products.push_back({here(fold.accumulator), here(staged_.at(a)), here(staged_.at(b))});
    }
  }
  return products;
}

// A panel that overflows L1 should not push out the one that is copied in its loop.
bool Folds::PassesThroughL1(Expr load) const {
  return std::ranges::any_of(nest_.staged, [&](const StagingPlan& tile) {
    return staged_.at(tile.value)->buffer() == load->buffer() &&
           tile.Elements() * SizeOf(tile.type) > context_.launch().plan.target.l1_bytes &&
           tile.level < std::ranges::max(Map(nest_.staged, &StagingPlan::level));
  });
}

Intrinsic Folds::MoveTile(bool stores, int number, Expr load, const Dim& rows) const {
  std::map<int, Expr> corner;
  for (const Dim& dim : {nest_.atom.rows, nest_.atom.columns, nest_.atom.depth})
    corner[AtomVariable(dim)->var()] = b_.Int(0);
  const std::optional<int64_t> stride = Linear::Of(load->index()).Stride(AtomVariable(rows)->var());
  if (!stride) Broken("the rows of a tile are not evenly apart");
  const char* loads = PassesThroughL1(load) ? "tile_load_once" : "tile_load";
  Intrinsic call = {.name = stores ? "tile_store" : loads,
                    .operands = {Constant(b_, number),
                                 AddressOf(load->buffer(), Substitution(b_, corner)(load->index())),
                                 {b_.Int(*stride * SizeOf(load->type))}}};
  (stores ? call.writes : call.reads) = {load->buffer()};
  return call;
}

Block Folds::MoveSums(bool stores) const {
  Block block;
  for (const TileProduct& product : TileProducts())
    block.emplace_back(MoveTile(stores, Count(block), product.sums, nest_.atom.rows));
  return block;
}

Block Folds::ZeroTiles() const {
  Block block(TileProducts().size());
  for (int number = 0; number < Count(block); ++number)
    block[number] = Intrinsic{.name = "tile_zero", .operands = {Constant(b_, number)}};
  return block;
}

Block Folds::EachRow(Block block) const {
  return nest_.atom.IsTiles() ? Block{Along(nest_.atom.rows, std::move(block))} : block;
}

Block Folds::ReadingSums(Block block) const {
  Block all = nest_.atom.IsTiles() ? MoveSums(true) : Block{};
  Append(all, EachRow(std::move(block)));
  return all;
}

// B's tiles come round again for each of A's, so they get the spare registers first.
Block Folds::MultiplyTiles() const {
  const std::vector<TileProduct> products = TileProducts();
  std::vector<Expr> of_b;
  for (const TileProduct& product : products) AddUnique(of_b, product.b);
  const int sums = Count(products);
  const int for_b = std::min(Count(of_b), kTileRegisters - sums - 1);
  OperandRegisters b_registers(sums, for_b);
  OperandRegisters a_registers(sums + for_b, kTileRegisters - sums - for_b);
  Block block;
  const auto in_register = [&](OperandRegisters& registers, Expr tile, const Dim& rows) {
    const auto [number, missing] = registers.For(tile);
    if (missing) block.emplace_back(MoveTile(false, number, tile, rows));
    return Constant(b_, number);
  };
  for (int number = 0; number < sums; ++number) {
    const Intrinsic::Operand a = in_register(a_registers, products[number].a, nest_.atom.rows);
    const Intrinsic::Operand b = in_register(b_registers, products[number].b, nest_.atom.depth);
    block.emplace_back(Intrinsic{.name = "tile_" + std::string(nest_.atom.instruction->format),
                                 .operands = {Constant(b_, number), a, b}});
  }
  return block;
}

// Where one factor has zeros in the void terms, it is enough that the other's words are finite.
Expr Folds::VoidTermsAreZero() const {
  const AtomPlan& atom = nest_.atom;
  std::vector<Expr> words;
  for (const DotFold& dot : atom.dots) {
    if (dot.masked < 0) return b_.Bool(false);
    const Expr other = staged_.at(dot.factors[1 - dot.masked]);
    words.push_back(dot.masked == 1 ? WordsInLanes(other) : other);
  }
  std::vector<Expr> vars = context_.OverTile({}, true).unrolled;
  Append(vars, {AtomVariable(atom.rows), AtomVariable(atom.depth), AtomVariable(atom.columns)});
  return b_.Equals(NonFiniteIn(b_, DType::kBF16, words, vars), 0);
}

// A void term adds nothing even beside a NaN. In doubt, its step goes on the dot instruction.
Block Folds::TileStep() const {
  const AtomPlan& atom = nest_.atom;
  const Expr element = context_.launch().routine.NewVar("element", atom.Group());
  Point at = context_.point();
  at.index[atom.depth] = b_.Add(at.index[atom.depth], element);
  const std::vector<int> vars =
      b_.Add(element,
             context_.Number([](const PlacedFactor& f) { return f.InRegisters() || f.of_atom; }))
          ->vars;
  Expr all = b_.Bool(true);
  Expr some = b_.Bool(false);
  for (const Fold& fold : folds_) {
    const Expr test = TermOf(program_.stages[fold.stage]).counts;
    const Expr counts = test == nullptr ? b_.Bool(true) : context_.ValueAt(at, test);
    all = b_.And(all, HoldsOver(b_, counts, vars, true));
    some = b_.Or(some, HoldsOver(b_, counts, vars, false));
  }
  if (all->IsConst(1)) return MultiplyTiles();
  const auto accumulate = [&](const Fold& fold) { return AccumulateDot(fold); };
  Block masked = MoveSums(true);
  masked.emplace_back(
      Along(atom.depth, EachRow({context_.OverTile(Map(folds_, accumulate), true)})));
  Append(masked, MoveSums(false));
  if (const Expr harmless = VoidTermsAreZero(); !harmless->IsConst(0))
    masked = {If{harmless, MultiplyTiles(), std::move(masked)}};
  return {If{all, MultiplyTiles(), {If{some, std::move(masked), {}}}}};
}

}  // namespace ugtune
