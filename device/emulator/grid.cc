#include "device/emulator/grid.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "base/util.h"
#include "device/emulator/tensor_copy.h"
#include "device/emulator/trap.h"
#include "device/runtime/tensor_map.h"

namespace ugtune::emu {
namespace {

constexpr unsigned kMostCountedBlocks = 64;
constexpr int64_t kBufferSpacing = int64_t{1} << 48;

// A kernel gets a tensor map as its argument's position, with a mark that no stray bytes have.
using MapHandle = std::array<uint64_t, 16>;
MapHandle HandleOf(uint64_t position) { return {position, Mix(position)}; }

}  // namespace

Grid::Grid(Device& host, int lanes, const v1::Launch& launch, const Bindings& bindings)
    : launch_(launch),
      fibers_(host, static_cast<int>(launch.block().x()), lanes),
      clocks_(fibers_.size(), fibers_.warps()),
      arrays_(host, launch.shared_bytes()),
      races_(clocks_, launch.shared_bytes(), fibers_.size() / kWarpgroupLanes),
      counter_(fibers_.warps()),
      warps_(fibers_, clocks_, races_, counter_),
      mbarriers_(fibers_, clocks_),
      warpgroups_(fibers_, clocks_, arrays_, races_),
      copies_(fibers_.size()) {
  for (const v1::Argument& argument : launch.arguments())
    arguments_.push_back(bindings.Resolve(argument));
}

void Grid::CheckTensorMaps() const {
  for (int i = 0; i < Count(arguments_); ++i) {
    if (!launch_.arguments(i).has_tensor_map()) continue;
    const std::string flaw = TensorMapFlaw(launch_.arguments(i).tensor_map(), arguments_[i]);
    if (!flaw.empty())
      Trap("argument {} of {} is no sound tensor map: {}", i, launch_.entry(), flaw);
  }
}

void Grid::Run(const std::function<void()>& kernel, v1::EmulatorCounts& counts) {
  CheckTensorMaps();
  // An odd step does not keep hitting the same edge of the grid.
  const unsigned blocks = launch_.grid().x();
  const unsigned step = CeilDiv(blocks, kMostCountedBlocks) | 1;
  for (block_ = 0; block_ < blocks; ++block_) {
    counting_ = block_ % step == 0 && fibers_.lanes() == kWarpLanes;
    try {
      RunBlock(kernel);
    } catch (const Fault& fault) {
      Trap("{} (in {}, block {}, thread {})", fault.what(), launch_.entry(), block_,
           fibers_.current());
    }
    counter_.EndBlock();
  }
  counter_.AddTo(counts, blocks / static_cast<double>(CeilDiv(blocks, step)));
  counts.set_flops(counts.flops() + flops_);
  counts.set_global_bytes(counts.global_bytes() + global_bytes_);
}

void Grid::RunBlock(const std::function<void()>& kernel) {
  arrays_.Unset();
  clocks_.StartBlock();
  races_.ForgetReads();
  warps_.StartBlock();
  warpgroups_.StartBlock();
  const auto thread = [&] {
    kernel();
    copies_[fibers_.current()].pending.clear();
    warpgroups_.EndThread();
    warps_.EndThread();
  };
  fibers_.Run(thread, /*backwards=*/block_ % 2 == 1);
  if (fibers_.ended() < fibers_.size()) {
    std::vector<std::string> stalls = warps_.Stalls();
    Append(stalls, warpgroups_.Stalls());
    Append(stalls, mbarriers_.Stalls());
    Trap("deadlock: {}", fmt::join(stalls, "; "));
  }
  mbarriers_.EndBlock();
}

unsigned Grid::Geometry(int which) const {
  const std::array<unsigned, 4> values = {static_cast<unsigned>(fibers_.current()), block_,
                                          launch_.block().x(), launch_.grid().x()};
  return values.at(which);
}

void Grid::CopyArgument(int position, void* value, int bytes) {
  if (position >= Count(arguments_)) Trap("the kernel takes more arguments than the launch gives");
  const v1::Argument& argument = launch_.arguments(position);
  if (argument.has_tensor_map() != (bytes == sizeof(MapHandle)))
    Trap("the kernel and the launch differ on whether argument {} is a tensor map", position);
  const void* pointer = arguments_[position].data;
  if (argument.has_tensor_map()) {
    std::memcpy(value, HandleOf(position).data(), bytes);
  } else {
    const bool by_value = argument.has_scalar() || argument.has_size();
    std::memcpy(value, by_value ? pointer : static_cast<const void*>(&pointer), bytes);
  }
}

void Grid::TrapOutOfBounds(const void* address, int64_t bytes, bool writes) const {
  std::string nearest;
  int64_t distance = kSharedSlotBytes;
  const auto consider = [&](Span span, const std::string& name) {
    const auto at = static_cast<int64_t>(reinterpret_cast<uintptr_t>(address) -
                                         reinterpret_cast<uintptr_t>(span.data));
    if (std::max(-at, at - span.bytes) >= distance) return;
    distance = std::max(-at, at - span.bytes);
    nearest = fmt::format(", at byte {} of {}, which has {}", at, name, span.bytes);
  };
  for (int i = 0; i < Count(arguments_); ++i)
    consider(arguments_[i].Whole(), fmt::format("argument {}", i));
  for (const SharedArray& array : arrays_.all())
    consider(array.span, fmt::format("the shared array at {}", array.offset));
  Trap("{} of {} bytes out of bounds{}", writes ? "write" : "read", bytes, nearest);
}

// As if each buffer began at a sector, as those from CUDA's allocators do.
uintptr_t Grid::GlobalPlace(int argument, const void* address) const {
  return argument * kBufferSpacing +
         (static_cast<const char*>(address) - arguments_[argument].Whole().data);
}

void Grid::CheckAndCount(const void* address, uintptr_t place, int64_t bytes, bool shared,
                         bool writes, const void* site) {
  if (site == nullptr) return;
  if ((reinterpret_cast<uintptr_t>(address) & (bytes - 1)) != 0)
    Trap("misaligned {} of {} bytes", writes ? "write" : "read", bytes);
  if (counting_) {
    counter_.Add(fibers_.current() / kWarpLanes,
                 {site, place, static_cast<int>(bytes), lane(), shared, writes});
  }
}

void Grid::GlobalAccess(const void* address, int64_t bytes, bool writes, const void* site) {
  for (int i = 0; i < Count(arguments_); ++i) {
    if (!Holds(arguments_[i].Whole(), address, bytes)) continue;
    global_bytes_ += bytes;
    return CheckAndCount(address, GlobalPlace(i, address), bytes, false, writes, site);
  }
  TrapOutOfBounds(address, bytes, writes);
}

int Grid::ArrayAccess(const SharedArray& array, const void* address, int bytes, bool writes,
                      const void* site, RaceDetector::Hold hold) {
  const int offset = array.OffsetOf(address);
  CheckAndCount(address, offset, bytes, true, writes, site);
  writes ? races_.Write(fibers_.current(), offset, bytes, hold)
         : races_.Read(fibers_.current(), offset, bytes);
  return offset;
}

void Grid::Access(const void* address, int64_t bytes, bool writes, const void* site) {
  if (Holds(fibers_.StackOf(fibers_.current()), address, bytes)) {
    warpgroups_.Touch(address, bytes, writes);
  } else if (const SharedArray* array = arrays_.Holding(address, bytes)) {
    ArrayAccess(*array, address, static_cast<int>(bytes), writes, site, RaceDetector::Hold::kNone);
  } else {
    GlobalAccess(address, bytes, writes, site);
  }
}

void Grid::AtomicAccess(const void* address, int bytes, const void* site) {
  const SharedArray* array = arrays_.Holding(address, bytes);
  if (array == nullptr) return GlobalAccess(address, bytes, true, site);
  CheckAndCount(address, array->OffsetOf(address), bytes, true, true, site);
  races_.AtomicAdd(fibers_.current(), array->OffsetOf(address), bytes);
}

int Grid::SharedAccess(const void* address, int bytes, bool writes, const void* site,
                       RaceDetector::Hold hold) {
  if (const SharedArray* array = arrays_.Holding(address, bytes))
    return ArrayAccess(*array, address, bytes, writes, site, hold);
  Access(address, bytes, writes, site);
  Trap("an instruction for shared memory got another address");
}

void Grid::StartCopy(void* to, const void* from, int bytes, bool reads, const void* site) {
  Copies& copies = copies_[fibers_.current()];
  PendingCopy copy = {to, SharedAccess(to, bytes, true, site, RaceDetector::Hold::kCopy), bytes,
                      copies.committed};
  if (reads) {
    if (arrays_.Holding(from, bytes) != nullptr) Trap("an asynchronous copy reads shared memory");
    GlobalAccess(from, bytes, false, site);
    std::memcpy(copy.data.data(), from, bytes);
  }
  copies.pending.push_back(copy);
}

void Grid::AwaitCopies(int pending) {
  Copies& copies = copies_[fibers_.current()];
  for (; !copies.pending.empty() && copies.pending[0].group < copies.committed - pending;
       copies.pending.pop_front()) {
    const PendingCopy& copy = copies.pending[0];
    races_.Land(fibers_.current(), copy.offset, copy.bytes);
    std::memcpy(copy.to, copy.data.data(), copy.bytes);
  }
}

// The bytes land at once. The clocks keep everyone from them until a wait has seen the phase end.
void Grid::TensorCopy(void* to, const void* map, const void* mbarrier,
                      std::span<const int> corner) {
  MapHandle handle;
  std::memcpy(handle.data(), map, sizeof(handle));
  if (handle != HandleOf(handle[0])) Trap("a tensor copy's map is not one of the arguments");
  const int position = static_cast<int>(handle[0]);
  const v1::Argument::TensorMap& tensor = launch_.arguments(position).tensor_map();
  const int start = arrays_.OffsetOf(to, 1);
  const int agent = mbarriers_.StartCopy(MbarrierAt(mbarrier));
  const auto read = [&](int64_t offset, int bytes) -> const char* {
    const char* row = arguments_[position].data + tensor.offset() + offset;
    global_bytes_ += bytes;
    if (counting_) counter_.AddRow(GlobalPlace(position, row), bytes);
    return row;
  };
  const auto write = [&](int address) {
    char* chunk = arrays_.ChunkOfTile(start, address - SharedArrays::kBase);
    races_.TensorWrite(fibers_.current(), agent, address - SharedArrays::kBase);
    return chunk;
  };
  const int bytes = CopyBox(tensor, corner, SharedArrays::kBase + start, read, write);
  if (counting_) counter_.AddTile(bytes);
  mbarriers_.EndCopy(MbarrierAt(mbarrier), bytes);
}

void Grid::ProxyFence() {
  mbarriers_.Fence();
  clocks_.ProxyFence(fibers_.current());
}

void Grid::InitMbarrier(const void* address, int arrivals) {
  mbarriers_.Init(
      SharedAccess(address, sizeof(uint64_t), true, nullptr, RaceDetector::Hold::kMbarrier),
      arrivals);
}

void Grid::Multiply(const WarpgroupProduct& product, uint32_t* const* registers) {
  warpgroups_.Multiply(product, registers);
  flops_ += product.depth() * product.columns;
  if (counting_ && fibers_.current() % kWarpgroupLanes == 0)
    counter_.AddTile(product.SharedBytes());
}

}  // namespace ugtune::emu
