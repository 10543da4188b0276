#include <algorithm>

#include "codegen/passes/passes.h"

namespace ugtune {
namespace {

// The compiler moves no use of the registers across this.
Intrinsic Hold(const Products& products) {
  Intrinsic call = {"hold", {}, products.registers};
  for (const Intrinsic::Operand& operand : products.registers)
    AddUnique(call.writes, operand.buffer);
  return call;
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
      Append(result, {Hold(*products), Intrinsic{"wgmma_fence"}});
      Append(result, products->body);
      result.emplace_back(Intrinsic{"wgmma_commit"});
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
