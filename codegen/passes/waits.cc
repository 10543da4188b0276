#include <algorithm>
#include <ranges>

#include "codegen/passes/passes.h"

namespace ugtune {
namespace {

// The compiler moves no use of the registers across this.
Intrinsic Hold(const Products& products, const std::set<int>& but = {}) {
  Intrinsic call = {"hold"};
  for (const Intrinsic::Operand& operand : products.registers) {
    if (but.contains(operand.buffer)) continue;
    call.operands.push_back(operand);
    AddUnique(call.writes, operand.buffer);
  }
  return call;
}

// Drops the last write in `before` to the `sums`, if it zeroes all of them and nothing reads that.
bool DropZeroing(Block& before, int sums, int64_t count) {
  for (Stmt& stmt : before | std::views::reverse) {
    if (ReadBy({stmt}).contains(sums)) return false;
    if (!WrittenBy({stmt}).contains(sums)) continue;
    Assign* assign = std::get_if<Assign>(&stmt);
    if (assign == nullptr || Product(Map(assign->unrolled, &Node::extent)) != count) return false;
    return std::erase_if(assign->writes, [&](const Write& write) {
             return write.buffer == sums && write.value->IsConst(0) && write.mask->IsConst(1);
           }) > 0;
  }
  return false;
}

// The products, after what they need. Those that come first on zeroed sums set them instead.
void Start(const Products& products, Block& block) {
  std::set<int> unset;
  for (const int sums : WrittenBy(products.body)) {
    if (DropZeroing(block, sums,
                    std::ranges::count(products.registers, sums, &Intrinsic::Operand::buffer)))
      unset.insert(sums);
  }
  Append(block, {Hold(products, unset), Intrinsic{"wgmma_fence"}});
  std::set<std::pair<int, Expr>> started;
  for (const Intrinsic* product : All<Intrinsic>(products.body)) {
    Intrinsic call = *product;
    if (Intersects(call.writes, unset) &&
        started.emplace(call.writes[0], call.operands.back().value).second)
      call.name += "_anew";
    block.emplace_back(std::move(call));
  }
  block.emplace_back(Intrinsic{"wgmma_commit"});
}

Block WaitFor(const Products& products, int pending) {
  Block block = {Intrinsic{"wgmma_wait", {pending}}};
  if (pending == 0) block.emplace_back(Hold(products));
  return block;
}

// True if products read a tile that threads fill. They see such stores only after a fence.
bool ReadsStoredTiles(const Block& body) {
  std::set<int> stored;
  for (const Assign* assign : All<Assign>(body)) stored.merge(WrittenBy({*assign}));
  return std::ranges::any_of(All<Products>(body), [&](const Products* products) {
    return Intersects(ReadBy(products->body), stored);
  });
}

Block WithWaits(Block block, bool fences_stores) {
  Block result;
  for (Stmt& stmt : block) {
    if (const Products* products = stmt.As<Products>()) {
      Start(*products, result);
      Append(result, WaitFor(*products, products->pending));
      continue;
    }
    if (fences_stores && stmt.As<Barrier>() != nullptr)
      result.emplace_back(Intrinsic{"proxy_fence"});
    Block after;
    for (Block* inner : stmt.Blocks()) {
      for (const Stmt& part : *inner) {
        const Products* products = part.As<Products>();
        if (products != nullptr && products->pending > 0) after = WaitFor(*products, 0);
      }
      *inner = WithWaits(std::move(*inner), fences_stores);
    }
    result.push_back(std::move(stmt));
    Append(result, std::move(after));
  }
  return result;
}

}  // namespace

Block PlaceWaits(Routine& routine, const Target& /*target*/) {
  if (All<Products>(routine.body).empty()) return routine.body;
  return WithWaits(routine.body, ReadsStoredTiles(routine.body));
}

}  // namespace ugtune
