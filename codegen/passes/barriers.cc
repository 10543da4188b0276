#include <algorithm>

#include "codegen/passes/passes.h"

namespace ugtune {
namespace {

// Buffers that other threads of the block can see.
struct Touches {
  std::set<int> read;
  std::set<int> written;

  void Add(const Touches& more) {
    read.insert(more.read.begin(), more.read.end());
    written.insert(more.written.begin(), more.written.end());
  }
  bool MustPrecede(const Touches& later) const {
    return Intersects(later.read, written) || Intersects(later.written, read);
  }
};

// What some code touches before its first barrier, and after its last.
struct Exposure {
  Touches first;
  Touches last;
  bool has_barrier = false;
};

// Where an Assign reads what it writes, each thread updates its own elements.
Touches TouchesOf(const Routine& routine, const Stmt& stmt) {
  Touches touches;
  for (const Block block = {stmt}; const Assign* assign : All<Assign>(block)) {
    Touches own = {ReadBy({*assign}), WrittenBy({*assign})};
    std::erase_if(own.read, [&](int buffer) { return own.written.contains(buffer); });
    if (assign->runs_ahead) own.written.clear();
    touches.Add(own);
  }
  for (const Block block = {stmt}; const Intrinsic* call : All<Intrinsic>(block))
    touches.read.insert(call->reads.begin(), call->reads.end());
  const auto is_private = [&](int buffer) { return routine.InRegisters(buffer); };
  std::erase_if(touches.read, is_private);
  std::erase_if(touches.written, is_private);
  return touches;
}

Exposure Synchronize(const Routine& routine, Block& block, bool repeats);

// A test may differ between threads, so no barrier goes under one.
Exposure ExposureOf(const Routine& routine, Stmt& stmt) {
  if (Ring* ring = std::get_if<Ring>(&stmt)) return Synchronize(routine, ring->body, false);
  const Touches all = TouchesOf(routine, stmt);
  For* loop = std::get_if<For>(&stmt);
  if (loop == nullptr) return {all, all, stmt.As<Barrier>() != nullptr};
  Exposure exposure = Synchronize(routine, loop->body, true);
  // NumberValues may move a load out of the loop, past its barriers, if nothing in it writes there.
  std::ranges::set_difference(all.read, WrittenBy(loop->body),
                              std::inserter(exposure.first.read, exposure.first.read.end()));
  exposure.has_barrier &= !loop->may_skip;
  return exposure;
}

Exposure Synchronize(const Routine& routine, Block& block, bool repeats) {
  const auto parts = Map(block, [&](Stmt& stmt) { return ExposureOf(routine, stmt); });
  Exposure whole;
  std::vector<bool> needs_barrier(block.size());
  // The second round of a loop starts with what the first left.
  for (size_t turn = 0; turn < block.size() * (repeats ? 2 : 1); ++turn) {
    const size_t i = turn % block.size();
    if (whole.last.MustPrecede(parts[i].first)) needs_barrier[i] = true;
    if (needs_barrier[i] || parts[i].has_barrier) whole.last = {};
    whole.last.Add(parts[i].last);
  }
  Block result;
  for (size_t i = 0; i < block.size(); ++i) {
    if (needs_barrier[i]) result.emplace_back(Barrier{});
    result.push_back(std::move(block[i]));
    if (!whole.has_barrier && !needs_barrier[i]) whole.first.Add(parts[i].first);
    whole.has_barrier |= needs_barrier[i] || parts[i].has_barrier;
  }
  block = std::move(result);
  return whole;
}

}  // namespace

Block PlaceBarriers(Routine& routine, const Target& target) {
  Block body = routine.body;
  if (target.gpu) Synchronize(routine, body, false);
  return body;
}

}  // namespace ugtune
