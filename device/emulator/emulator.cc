// Runs CUDA source on the CPU, one block at a time, with a fiber for each thread. The source is
// built with -fsanitize=thread, and the hooks below stand in for that sanitizer's runtime: so every
// access passes through here. It checks, and never supplies a time.
#include <boost/context/fiber.hpp>
#include <cstring>
#include <deque>
#include <list>

#include "base/error.h"
#include "base/util.h"
#include "device/emulator/access_counter.h"
#include "device/emulator/emulator.h"
#include "device/emulator/warp_instructions.h"
#include "device/runtime/host_device.h"
#include "device/runtime/library.h"
#include "ir/expr/dtype.h"

namespace ugtune {
namespace {

constexpr unsigned kMostCountedBlocks = 64;
constexpr int64_t kStackBytes = 256 << 10;
constexpr int64_t kSharedSlotBytes = 1 << 20;  // Far more than any array, so overruns hit nothing.
constexpr int64_t kBufferSpacing = int64_t{1} << 48;
constexpr uint8_t kUnsetSharedByte = 0xff;

// Who touched a byte of shared memory since the last barrier.
struct Touches {
  static constexpr int kSeveral = -1;
  int64_t written_in = -1;
  int64_t read_in = -1;
  int writer = 0;
  int reader = 0;
  int64_t awaited_in = -1;  // The block in which a copy to it is on its way.
};

struct SharedArray {
  int offset = 0;
  std::shared_ptr<char> memory;
  Span span;
  std::vector<Touches> touches;
};

// An asynchronous copy arrives only when its thread waits for it.
struct PendingCopy {
  SharedArray* array = nullptr;
  int64_t start = 0;
  int bytes = 0;
  int64_t group = 0;
  std::array<char, 16> data{};
};

struct Thread {
  enum class State { kReady, kAtBarrier, kAtWarpInstruction, kDone };
  State state = State::kReady;
  boost::context::fiber resume;
  WarpInstruction instruction = nullptr;
  LaneOperands* operands = nullptr;
  std::deque<PendingCopy> copies;
  int64_t committed = 0;  // Groups of copies.
};

bool Holds(Span span, const void* address, int64_t bytes) {
  const auto start = reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(span.data);
  return start < static_cast<uintptr_t>(span.bytes) &&
         static_cast<int64_t>(start) + bytes <= span.bytes;
}

class Grid;
thread_local Grid* running = nullptr;

class Grid {
 public:
  Grid(Device& host, int warp, const v1::Launch& launch, SharedObject::Entry entry,
       const Bindings& bindings)
      : host_(host),
        warp_(warp),
        launch_(launch),
        entry_(entry),
        stacks_(host.Allocate(launch.block().x() * kStackBytes)),
        threads_(launch.block().x()) {
    for (const v1::Argument& argument : launch.arguments())
      arguments_.push_back(bindings.Resolve(argument));
  }

  void Run(v1::EmulatorCounts& counts) {
    running = this;
    // An odd step does not keep hitting the same edge of the grid.
    const unsigned blocks = launch_.grid().x();
    const unsigned step = CeilDiv(blocks, kMostCountedBlocks) | 1;
    for (block_ = 0; block_ < blocks; ++block_) {
      counting_ = block_ % step == 0 && warp_ == kWarpLanes;
      RunBlock();
      counter_.EndBlock();
    }
    counter_.AddTo(counts, blocks / static_cast<double>(CeilDiv(blocks, step)));
    counts.set_flops(counts.flops() + flops_);
    counts.set_global_bytes(counts.global_bytes() + global_bytes_);
  }

  void CountFlops(int flops) { flops_ += flops; }
  int lane() const { return thread_ % warp_; }

  unsigned Geometry(int which) const {
    const std::array<unsigned, 4> values = {static_cast<unsigned>(thread_), block_,
                                            launch_.block().x(), launch_.grid().x()};
    return values.at(which);
  }

  void CopyArgument(int position, void* value, int bytes) {
    if (position >= Count(arguments_))
      Stop("the kernel takes more arguments than the launch gives");
    const Span& span = arguments_[position];
    const void* pointer = span.data;
    std::memcpy(
        value,
        launch_.arguments(position).has_scalar() ? pointer : static_cast<const void*>(&pointer),
        bytes);
  }

  // Arrays lie far apart, so that an overrun cannot pass as an access to a neighbour.
  void* Shared(int offset, int bytes) {
    for (const SharedArray& array : shared_) {
      if (array.offset == offset && array.span.bytes == bytes) return array.span.data;
      if (offset < array.offset + array.span.bytes && array.offset < offset + bytes)
        Stop("two shared arrays overlap");
    }
    if (std::cmp_greater(offset + bytes, launch_.shared_bytes()))
      Stop("a shared array is out of bounds of the launch's shared memory");
    const std::shared_ptr<char> memory = host_.Allocate(2 * kSharedSlotBytes);
    const Span span = {memory.get() + kSharedSlotBytes + offset, bytes};
    host_.Fill(span, kUnsetSharedByte);
    return shared_.emplace_back(SharedArray{offset, memory, span, std::vector<Touches>(bytes)})
        .span.data;
  }

  // `site` is the place in the code; null for an access of no fixed width, which is not counted.
  // Gives the shared array, if it is in one.
  SharedArray* Access(const void* address, int64_t bytes, bool writes, const void* site) {
    if (Holds({stacks_.get() + thread_ * kStackBytes, kStackBytes}, address, bytes)) return nullptr;
    const char* verb = writes ? "write" : "read";
    const auto number = reinterpret_cast<uintptr_t>(address);
    if (site != nullptr && (number & (bytes - 1)) != 0)
      Stop("misaligned {} of {} bytes", verb, bytes);
    const auto count = [&](uintptr_t place, bool shared) {
      if (counting_ && site != nullptr)
        counter_.Add({site, place, static_cast<int>(bytes), lane(), shared, writes});
    };
    for (SharedArray& array : shared_) {
      if (!Holds(array.span, address, bytes)) continue;
      const int64_t start = static_cast<const char*>(address) - array.span.data;
      for (int64_t byte = start; byte < start + bytes; ++byte) Touch(array, byte, writes);
      count(number, true);
      return &array;
    }
    const auto buffer =
        std::ranges::find_if(arguments_, [&](Span span) { return Holds(span, address, bytes); });
    if (buffer == arguments_.end())
      Stop("{} of {} bytes out of bounds{}", verb, bytes, Whereabouts(address));
    global_bytes_ += bytes;
    // As if each buffer began at a sector, as those from CUDA's allocators do.
    count((buffer - arguments_.begin()) * kBufferSpacing +
              (static_cast<const char*>(address) - buffer->data),
          false);
    return nullptr;
  }

  SharedArray& SharedAccess(const void* address, int bytes, bool writes, const void* site) {
    SharedArray* array = Access(address, bytes, writes, site);
    if (array == nullptr) Stop("an instruction for shared memory got another address");
    return *array;
  }

  void StartCopy(void* to, const void* from, int bytes, bool reads, const void* site) {
    SharedArray& array = SharedAccess(to, bytes, true, site);
    Thread& thread = threads_[thread_];
    PendingCopy copy = {&array, static_cast<char*>(to) - array.span.data, bytes, thread.committed};
    if (reads) {
      if (Access(from, bytes, false, site) != nullptr)
        Stop("an asynchronous copy reads shared memory");
      std::memcpy(copy.data.data(), from, bytes);
    }
    for (int i = 0; i < bytes; ++i) array.touches[copy.start + i].awaited_in = block_;
    thread.copies.push_back(copy);
  }

  void CommitCopies() { ++threads_[thread_].committed; }

  void AwaitCopies(int pending) {
    Thread& thread = threads_[thread_];
    for (; !thread.copies.empty() && thread.copies[0].group < thread.committed - pending;
         thread.copies.pop_front()) {
      const PendingCopy& copy = thread.copies[0];
      for (int64_t byte = copy.start; byte < copy.start + copy.bytes; ++byte) {
        copy.array->touches[byte].awaited_in = -1;
        Touch(*copy.array, byte, true);
      }
      std::memcpy(copy.array->span.data + copy.start, copy.data.data(), copy.bytes);
    }
  }

  void Barrier() { Yield(Thread::State::kAtBarrier); }

  void WithWarp(WarpInstruction instruction, LaneOperands& operands) {
    threads_[thread_].instruction = instruction;
    threads_[thread_].operands = &operands;
    Yield(Thread::State::kAtWarpInstruction);
  }

 private:
  // The stacks are reused from block to block.
  struct GivenStack {
    boost::context::stack_context stack;
    boost::context::stack_context allocate() const { return stack; }
    void deallocate(boost::context::stack_context& /*stack*/) const {}
  };

  boost::context::fiber Start(int thread) {
    const GivenStack given = {{kStackBytes, stacks_.get() + (thread + 1) * kStackBytes}};
    return {std::allocator_arg, given, [this](boost::context::fiber&& scheduler) {
              scheduler_ = std::move(scheduler);
              entry_(nullptr);
              threads_[thread_].state = Thread::State::kDone;
              return std::move(scheduler_);
            }};
  }

  void Yield(Thread::State state) {
    threads_[thread_].state = state;
    scheduler_ = std::move(scheduler_).resume();
  }

  // From a fiber, which is then only unwound.
  template <typename... Args>
  void Stop(fmt::format_string<Args...> format, Args&&... args) {
    fault_ = fmt::format(format, std::forward<Args>(args)...);
    Yield(Thread::State::kDone);
  }

  [[noreturn]] void Report(const std::string& fault) const {
    throw Fault(
        fmt::format("{} (in {}, block {}, thread {})", fault, launch_.entry(), block_, thread_));
  }

  std::string Whereabouts(const void* address) const {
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
      consider(arguments_[i], fmt::format("argument {}", i));
    for (const SharedArray& array : shared_)
      consider(array.span, fmt::format("the shared array at {}", array.offset));
    return nearest;
  }

  // A race is two threads on one byte between two barriers, at least one of them writing.
  void Touch(SharedArray& array, int64_t byte, bool writes) {
    Touches& touches = array.touches[byte];
    if (touches.awaited_in == block_)
      Stop("byte {} of shared memory is {} before the wait for its asynchronous copy",
           array.offset + byte, writes ? "written" : "read");
    const bool after_write = touches.written_in == phase_ && touches.writer != thread_;
    if (after_write || (writes && touches.read_in == phase_ && touches.reader != thread_)) {
      Stop(
          "race in shared memory: byte {} is {} after another thread {} it, with no barrier "
          "between",
          array.offset + byte, writes ? "written" : "read", after_write ? "wrote" : "read");
    }
    if (writes) {
      touches.written_in = phase_;
      touches.writer = thread_;
    } else {
      touches.reader =
          touches.read_in == phase_ && touches.reader != thread_ ? Touches::kSeveral : thread_;
      touches.read_in = phase_;
    }
  }

  int CountIn(Thread::State state, int first, int last) const {
    return static_cast<int>(
        std::count_if(threads_.begin() + first, threads_.begin() + last,
                      [&](const Thread& thread) { return thread.state == state; }));
  }

  // Until each of its threads is at a barrier, or done.
  void RunWarp(int first) {
    const int last = std::min(first + warp_, Count(threads_));
    while (true) {
      for (int lane = first; lane < last; ++lane) {
        thread_ = lane;
        threads_[lane].resume = std::move(threads_[lane].resume).resume();
        if (!fault_.empty()) Report(fault_);
      }
      const int waiting = CountIn(Thread::State::kAtWarpInstruction, first, last);
      if (waiting == 0) return counter_.EndWarp();
      WarpOperands operands(warp_);
      for (int lane = 0; lane < warp_; ++lane) {
        if (waiting != warp_ || threads_[first + lane].instruction != threads_[first].instruction)
          Report("only part of a warp reached a shuffle or a matrix instruction");
        operands[lane] = threads_[first + lane].operands;
      }
      threads_[first].instruction(operands);
    }
  }

  void RunBlock() {
    for (const SharedArray& array : shared_) host_.Fill(array.span, kUnsetSharedByte);
    for (int i = 0; i < Count(threads_); ++i) {
      threads_[i].copies.clear();
      threads_[i].resume = Start(i);
    }
    while (true) {
      ++phase_;
      for (int first = 0; first < Count(threads_); first += warp_) RunWarp(first);
      const int done = CountIn(Thread::State::kDone, 0, Count(threads_));
      if (done == Count(threads_)) return;
      if (done > 0) Report("some threads left before a barrier that others wait at");
    }
  }

  Device& host_;
  int warp_;
  const v1::Launch& launch_;
  SharedObject::Entry entry_;
  std::vector<Span> arguments_;
  std::shared_ptr<char> stacks_;
  std::vector<Thread> threads_;
  std::list<SharedArray> shared_;
  boost::context::fiber scheduler_;
  unsigned block_ = 0;
  int thread_ = 0;
  int64_t phase_ = 0;  // Counts barriers and blocks.
  std::string fault_;
  AccessCounter counter_;
  bool counting_ = false;
  int64_t flops_ = 0;
  int64_t global_bytes_ = 0;
};

class EmulatedModule : public Module {
 public:
  EmulatedModule(Device& host, const v1::Artifact& artifact)
      : host_(host),
        warp_(artifact.target().starts_with("gfx9") ? 64 : kWarpLanes),
        code_(artifact.binary()),
        launches_(artifact.launches()) {}

  void Run(const Bindings& bindings) override {
    counts_.Clear();
    for (const v1::Launch& launch : launches_)
      Grid(host_, warp_, launch, code_.Find(launch.entry() + "_emulated"), bindings).Run(counts_);
  }

  v1::EmulatorCounts counts() const override { return counts_; }

  double Time(const Bindings& /*bindings*/) override {
    Refuse("the emulator checks kernels; it cannot time them");
  }

 private:
  Device& host_;
  int warp_;  // Tests also run HIP code here.
  SharedObject code_;
  google::protobuf::RepeatedPtrField<v1::Launch> launches_;
  v1::EmulatorCounts counts_;
};

class Emulator : public HostDevice {
 public:
  v1::Backend backend() const override { return v1::BACKEND_EMULATOR; }
  std::string timer() const override { return ""; }
  std::unique_ptr<Module> Load(const v1::Artifact& artifact) override {
    return std::make_unique<EmulatedModule>(*this, artifact);
  }
};

}  // namespace

std::unique_ptr<Device> OpenEmulator() { return std::make_unique<Emulator>(); }

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the compiler's names.
extern "C" {

unsigned ug_emu_geometry(int which) { return running->Geometry(which); }
void ug_emu_argument(int position, void* value, int bytes) {
  running->CopyArgument(position, value, bytes);
}
void* ug_emu_shared(int offset, int bytes) { return running->Shared(offset, bytes); }
void ug_emu_barrier() { running->Barrier(); }
void ug_emu_flops(int flops) { running->CountFlops(flops); }

#define UG_SITE __builtin_return_address(0)

void ug_emu_access(void* address, void* value, int bytes, bool writes) {
  running->Access(address, bytes, writes, UG_SITE);
  std::memcpy(writes ? address : value, writes ? value : address, bytes);
}

void ug_emu_copy(void* to, const void* from, int bytes, bool reads) {
  running->StartCopy(to, from, bytes, reads, UG_SITE);
}
void ug_emu_commit() { running->CommitCopies(); }
void ug_emu_wait(int pending) { running->AwaitCopies(pending); }

void ug_emu_shuffle(void* value, int bytes, int lane_xor) {
  LaneOperands operands = {.lane_xor = lane_xor};
  std::memcpy(operands.in.data(), value, bytes);
  running->WithWarp(ShuffleLanes, operands);
  std::memcpy(value, operands.out.data(), bytes);
}

void ug_emu_ldmatrix(const void* row, void* registers, int count, bool transposed) {
  constexpr int kRowBytes = 16;
  LaneOperands operands = {.transposed = transposed};
  if (running->lane() < 8 * count) {
    running->SharedAccess(row, kRowBytes, false, UG_SITE);
    std::memcpy(operands.in.data(), row, kRowBytes);
  }
  running->WithWarp(LoadMatrices, operands);
  std::memcpy(registers, operands.out.data(), count * sizeof(uint32_t));
}

// `registers` are A's, B's and C's.
void ug_emu_mma(const char* type, int depth, const uint32_t* registers, int count, void* sums) {
  LaneOperands operands = {.depth = depth, .type = *DTypeNamed(type)};
  const int factors = count - Count(operands.out);
  std::copy(registers, registers + factors, operands.in.begin());
  std::copy(registers + factors, registers + count, operands.out.begin());
  running->WithWarp(MultiplyMatrices, operands);
  running->CountFlops(2 * depth * Count(operands.out));
  std::memcpy(sums, operands.out.data(), sizeof(operands.out));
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

}  // namespace ugtune
