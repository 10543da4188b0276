// What emulator_shim.inc calls. Kernels are built with -fsanitize=thread, and the hooks at the end
// stand in for that sanitizer's runtime: so every access passes through here.
#include <algorithm>
#include <cstring>

#include "base/util.h"
#include "device/emulator/grid.h"
#include "device/emulator/warp_instructions.h"
#include "ir/expr/dtype.h"

namespace ugtune::emu {
namespace {

thread_local Grid* running = nullptr;

}  // namespace

void RunWithTwins(Grid& grid, const std::function<void()>& kernel, v1::EmulatorCounts& counts) {
  running = &grid;
  grid.Run(kernel, counts);
}

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the compiler's names.
extern "C" {

unsigned ug_emu_geometry(int which) { return running->Geometry(which); }
void ug_emu_argument(int position, void* value, int bytes) {
  running->CopyArgument(position, value, bytes);
}
void* ug_emu_shared(int offset, int bytes) { return running->arrays().Declare(offset, bytes); }
unsigned ug_emu_shared_address(const void* address) {
  return SharedArrays::kBase + running->arrays().OffsetOf(address, 1);
}
void ug_emu_barrier() { running->warps().SyncThreads(); }
void ug_emu_named_barrier(int id, int threads) { running->warps().NamedBarrier(id, threads); }
void ug_emu_sync_warp() { running->warps().SyncWarp(); }
void ug_emu_flops(int flops) { running->CountFlops(flops); }

#define UG_SITE __builtin_return_address(0)

void ug_emu_access(void* address, void* value, int bytes, bool writes) {
  running->Access(address, bytes, writes, UG_SITE);
  std::memcpy(writes ? address : value, writes ? value : address, bytes);
}

void ug_emu_atomic_add(void* address, const void* value, const char* name) {
  const DType type = *DTypeNamed(name);
  running->AtomicAccess(address, SizeOf(type), UG_SITE);
  if (IsFloat(type)) {
    running->CountFlops(1);
    StoreReal(address, 0, type, LoadReal(address, 0, type) + LoadReal(value, 0, type));
  } else {
    const auto bits = [&](const void* at) { return static_cast<uint64_t>(LoadInt(at, 0, type)); };
    StoreInt(address, 0, type, static_cast<int64_t>(bits(address) + bits(value)));
  }
}

void ug_emu_copy(void* to, const void* from, int bytes, bool reads) {
  running->StartCopy(to, from, bytes, reads, UG_SITE);
}
void ug_emu_commit() { running->CommitCopies(); }
void ug_emu_wait(int pending) { running->AwaitCopies(pending); }

void ug_emu_shuffle(void* value, int bytes, int lane, bool relative) {
  LaneOperands operands = {.source_lane = relative ? running->lane() ^ lane : lane};
  std::memcpy(operands.in.data(), value, bytes);
  running->warps().Execute(ShuffleLanes, operands);
  std::memcpy(value, operands.out.data(), bytes);
}

void ug_emu_ldmatrix(const void* row, void* registers, int count, bool transposed) {
  constexpr int kRowBytes = 16;
  LaneOperands operands = {.transposed = transposed};
  if (running->lane() < 8 * count) {
    running->SharedAccess(row, kRowBytes, false, UG_SITE);
    std::memcpy(operands.in.data(), row, kRowBytes);
  }
  running->warps().Execute(LoadMatrices, operands);
  std::memcpy(registers, operands.out.data(), count * sizeof(uint32_t));
}

// `registers` are A's, B's and C's.
void ug_emu_mma(const char* type, int depth, const uint32_t* registers, int count, void* sums) {
  LaneOperands operands = {.depth = depth, .type = *DTypeNamed(type)};
  const int factors = count - Count(operands.out);
  std::copy(registers, registers + factors, operands.in.begin());
  std::copy(registers + factors, registers + count, operands.out.begin());
  running->warps().Execute(MultiplyMatrices, operands);
  running->CountFlops(2 * depth * Count(operands.out));
  std::memcpy(sums, operands.out.data(), sizeof(operands.out));
}

void ug_emu_proxy_fence() { running->ProxyFence(); }
void ug_emu_mbarrier_init(void* mbarrier, int arrivals) {
  running->InitMbarrier(mbarrier, arrivals);
}
void ug_emu_mbarrier_fence() { running->mbarriers().Fence(); }
void ug_emu_mbarrier_arrive(void* mbarrier, int bytes) {
  running->mbarriers().Arrive(running->MbarrierAt(mbarrier), bytes);
}
void ug_emu_mbarrier_wait(void* mbarrier, int parity) {
  running->mbarriers().Wait(running->MbarrierAt(mbarrier), parity);
}
void ug_emu_tensor_copy(void* to, const void* map, void* mbarrier, const int* corner, int rank) {
  running->TensorCopy(to, map, mbarrier, {corner, corner + rank});
}

// `registers` are the `factors` of A, and then the sums.
void ug_emu_wgmma(const char* type, bool adds, bool transposes_a, bool transposes_b, uint64_t a,
                  uint64_t b, uint32_t* const* registers, int factors, int sums) {
  running->Multiply(
      {*DTypeNamed(type), 2 * sums, factors > 0, transposes_a, transposes_b, a, b, adds},
      registers);
}
void ug_emu_wgmma_fence() { running->warpgroups().Fence(); }
void ug_emu_wgmma_commit() { running->warpgroups().Commit(); }
void ug_emu_wgmma_wait(int pending) { running->warpgroups().Wait(pending); }
void ug_emu_set_registers(int count, bool grows) {
  running->warpgroups().SetRegisters(count, grows);
}

float ug_emu_widen(uint16_t bits, bool brain) {
  return static_cast<float>(LoadReal(&bits, 0, brain ? DType::kBF16 : DType::kF16));
}

uint16_t ug_emu_narrow(float value, bool brain) {
  uint16_t bits = 0;
  StoreReal(&bits, 0, brain ? DType::kBF16 : DType::kF16, value);
  return bits;
}

void __tsan_init() {}
void __tsan_func_entry(void* /*caller*/) {}
void __tsan_func_exit() {}
void __tsan_read_range(void* address, size_t bytes) {
  running->Access(address, static_cast<int64_t>(bytes), false, nullptr);
}
void __tsan_write_range(void* address, size_t bytes) {
  running->Access(address, static_cast<int64_t>(bytes), true, nullptr);
}
void* __tsan_memcpy(void* to, const void* from, size_t bytes) {
  return std::memcpy(to, from, bytes);
}
void* __tsan_memset(void* to, int byte, size_t bytes) { return std::memset(to, byte, bytes); }

#define UG_HOOK(name, bytes, writes) \
  void __tsan_##name##bytes(void* address) { running->Access(address, bytes, writes, UG_SITE); }
#define UG_HOOKS(bytes)       \
  UG_HOOK(read, bytes, false) \
  UG_HOOK(write, bytes, true) \
  UG_HOOK(unaligned_read, bytes, false) UG_HOOK(unaligned_write, bytes, true)
UG_HOOKS(1)
UG_HOOKS(2)
UG_HOOKS(4)
UG_HOOKS(8)
UG_HOOKS(16)
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

}  // namespace ugtune::emu
