#include "device/emulator/warpgroups.h"

#include <algorithm>
#include <utility>

#include "device/emulator/trap.h"

namespace ugtune::emu {
namespace {

constexpr int kRegistersOfABlock = 65536;
constexpr int kMostRegistersAtEntry = 255;

}  // namespace

Warpgroups::Warpgroups(Fibers& fibers, Clocks& clocks, const SharedArrays& arrays,
                       RaceDetector& races)
    : fibers_(fibers),
      clocks_(clocks),
      arrays_(arrays),
      races_(races),
      meetings_(fibers, kWarpgroupLanes),
      groups_(meetings_.groups()) {
  for (int thread = 0; thread < fibers.size(); ++thread)
    registers_.emplace_back(fibers.StackOf(thread));
}

void Warpgroups::StartBlock() {
  for (Group& each : groups_) {
    each = {.registers =
                std::min(kRegistersOfABlock / fibers_.size() / 8 * 8, kMostRegistersAtEntry)};
  }
  spare_registers_ = 0;
}

void Warpgroups::EndThread() {
  ProductRegisters& registers = registers_[fibers_.current()];
  if (registers.pending()) Trap("a thread ends with a wgmma pending");
  registers.Reset();
}

std::vector<std::string> Warpgroups::Stalls() const {
  std::vector<std::string> stalls;
  for (int i = 0; i < Count(groups_); ++i) {
    if (meetings_.PresentIn(i) > 0) {
      stalls.push_back(
          fmt::format("only part of a warpgroup reached a wgmma instruction or setmaxnreg: {} "
                      "threads from {} on",
                      meetings_.PresentIn(i), i * kWarpgroupLanes));
    }
    if (groups_[i].wanted > 0) {
      stalls.push_back(fmt::format(
          "the register pool is overdrawn: warpgroup {} wants {} for each thread, and can have {}",
          i, groups_[i].wanted, groups_[i].registers + spare_registers_));
    }
  }
  return stalls;
}

template <typename Execute>
void Warpgroups::Together(Operands operands, const Execute& execute) {
  meetings_.Join(operands, [&](const std::vector<Operands*>& threads) {
    for (const Operands* other : threads) {
      if (other->instruction.kind != operands.instruction.kind)
        Trap("only part of a warpgroup reached a wgmma instruction or setmaxnreg");
      if (other->instruction != operands.instruction)
        Trap("the threads of a warpgroup differ in an instruction's descriptors or form");
    }
    execute(threads);
  });
}

void Warpgroups::Fence() {
  Together({{Instruction::Kind::kFence}}, [](const auto& /*threads*/) {});
  registers_[fibers_.current()].Fence();
}

void Warpgroups::Multiply(const WarpgroupProduct& product, uint32_t* const* registers) {
  Together({{.kind = Instruction::Kind::kMultiply, .product = product}, registers},
           [&](const auto& threads) { Issue(threads); });
}

// The sums are worked out at once, and kept back until the wait.
void Warpgroups::Issue(const std::vector<Operands*>& threads) {
  const WarpgroupProduct& product = threads[0]->instruction.product;
  const int first = group() * kWarpgroupLanes;
  const int open_group = Count(groups_[group()].commits);
  const int factors_each = product.a_in_registers ? kFactorRegisters : 0;
  const int sums_each = product.columns / 2;
  const int shape = (product.columns * 64 + product.depth()) * kWarpgroupLanes;
  std::vector<uint32_t> factors(kWarpgroupLanes * factors_each);
  std::vector<uint32_t> sums(kWarpgroupLanes * sums_each);
  for (int t = 0; t < kWarpgroupLanes; ++t) {
    ProductRegisters& registers = registers_[first + t];
    uint32_t* const* given = threads[t]->registers;
    for (int r = 0; r < factors_each; ++r)
      factors[t * factors_each + r] = registers.TakeFactor(given[r], open_group);
    for (int r = 0; r < sums_each; ++r)
      sums[t * sums_each + r] = registers.TakeSum(given[factors_each + r], open_group, shape + r);
  }
  const Clock known = clocks_.CommonTo(first, kWarpgroupLanes);
  const auto read = [&](int start, int address) {
    const int offset = address - SharedArrays::kBase;
    const char* chunk = arrays_.ChunkOfTile(start - SharedArrays::kBase, offset);
    races_.ProductRead(known, group(), offset);
    return chunk;
  };
  MultiplyTiles(product, read, factors, sums);
  for (int t = 0; t < kWarpgroupLanes; ++t) {
    for (int r = 0; r < sums_each; ++r)
      registers_[first + t].SetSum(threads[t]->registers[factors_each + r],
                                   sums[t * sums_each + r]);
  }
}

void Warpgroups::Commit() {
  Together({{Instruction::Kind::kCommit}},
           [&](const auto& /*threads*/) { groups_[group()].commits.push_back(clocks_.Advance()); });
}

void Warpgroups::Wait(int pending) {
  Together({{Instruction::Kind::kWait, pending}}, [&](const auto& /*threads*/) {
    const std::vector<Tick>& commits = groups_[group()].commits;
    const int ended = Count(commits) - pending;
    const int first = group() * kWarpgroupLanes;
    for (int thread = first; thread < first + kWarpgroupLanes; ++thread)
      registers_[thread].Retire(ended);
    for (int lead = first; lead < first + kWarpgroupLanes; lead += kWarpLanes) {
      Clock news;
      if (ended > 0) news.Raise(clocks_.ProductsOf(lead / kWarpLanes), commits[ended - 1]);
      clocks_.Synchronize(lead, kWarpLanes, std::move(news));
    }
  });
}

void Warpgroups::SetRegisters(int count, bool grows) {
  using enum Instruction::Kind;
  Group& mine = groups_[group()];
  Together({{grows ? kGrow : kShrink, count}}, [&](const auto& /*threads*/) {
    if (count < 24 || count > 256 || count % 8 != 0)
      Trap("setmaxnreg takes a multiple of 8 from 24 to 256, not {}", count);
    if (grows ? count < mine.registers : count > mine.registers)
      Trap("setmaxnreg cannot {} {} registers to {}", grows ? "raise" : "lower", mine.registers,
           count);
    mine.wanted = count;
    GrantRegisters();
  });
  if (mine.wanted > 0) fibers_.Sleep();
}

// The running warpgroup is first, since it may give what others wait for.
void Warpgroups::GrantRegisters() {
  for (int turn = 0; turn < Count(groups_); ++turn) {
    const int i = (group() + turn) % Count(groups_);
    Group& each = groups_[i];
    if (each.wanted == 0 || each.wanted > each.registers + spare_registers_) continue;
    spare_registers_ -= each.wanted - each.registers;
    each.registers = std::exchange(each.wanted, 0);
    fibers_.WakeAll(i * kWarpgroupLanes, kWarpgroupLanes);
  }
}

}  // namespace ugtune::emu
