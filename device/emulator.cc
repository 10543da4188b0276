// Runs CUDA source on the CPU, one block at a time, with a fiber for each thread. The source is
// built with -fsanitize=thread, and the hooks below stand in for that sanitizer's runtime: so every
// access passes through here. It checks, and never supplies a time.
#include <boost/context/detail/fcontext.hpp>
#include <cstring>
#include <list>

#include "base/error.h"
#include "base/util.h"
#include "device/backends.h"
#include "device/library.h"
#include "ir/dtype.h"

namespace ugtune {
namespace {

// The plain context switch, because a faulted fiber is dropped, and boost's fiber would unwind it.
namespace context = boost::context::detail;

constexpr int kWarp = 32;
constexpr int64_t kStackBytes = 256 << 10;
constexpr int64_t kSharedSlotBytes = 1 << 20;  // Far more than any array, so overruns hit nothing.
constexpr uint8_t kUnsetSharedByte = 0xff;

// Who touched a byte of shared memory since the last barrier.
struct Touches {
  static constexpr int kSeveral = -1;
  int64_t written_in = -1;
  int64_t read_in = -1;
  int writer = 0;
  int reader = 0;
};

struct SharedArray {
  int offset = 0;
  std::shared_ptr<char> memory;
  Span span;
  std::vector<Touches> touches;
};

struct Thread {
  enum class State { kReady, kAtBarrier, kAtShuffle, kDone };
  State state = State::kReady;
  context::fcontext_t resume = nullptr;
  uint64_t offered = 0;
  uint64_t received = 0;
  int lane_xor = 0;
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
  Grid(Device& host, const v1::Launch& launch, SharedObject::Entry entry, const Bindings& bindings)
      : host_(host),
        launch_(launch),
        entry_(entry),
        threads_(launch.block().x()),
        stacks_(host.Allocate(Count(threads_) * kStackBytes)) {
    for (const v1::Argument& argument : launch.arguments())
      arguments_.push_back(bindings.Resolve(argument));
  }

  void Run() {
    running = this;
    for (block_ = 0; block_ < launch_.grid().x(); ++block_) RunBlock();
  }

  unsigned Geometry(int which) const {
    const std::array<unsigned, 4> values = {static_cast<unsigned>(thread_), block_,
                                            launch_.block().x(), launch_.grid().x()};
    return values.at(which);
  }

  void CopyArgument(int position, void* value, int bytes) {
    if (position >= Count(arguments_))
      Stop("the kernel takes more arguments than the launch gives");
    const Span& span = arguments_[position];
    std::memcpy(
        value,
        launch_.arguments(position).has_scalar() ? static_cast<const void*>(span.data) : &span.data,
        bytes);
  }

  // Each array lies far from the others, so that an overrun cannot pass as an access to a
  // neighbour.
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

  void Access(const void* address, int64_t bytes, bool writes, bool aligned) {
    if (Holds({stacks_.get() + thread_ * kStackBytes, kStackBytes}, address, bytes)) return;
    const char* verb = writes ? "write" : "read";
    if (aligned && (reinterpret_cast<uintptr_t>(address) & (bytes - 1)) != 0)
      Stop("misaligned {} of {} bytes", verb, bytes);
    for (SharedArray& array : shared_) {
      if (!Holds(array.span, address, bytes)) continue;
      const int64_t start = static_cast<const char*>(address) - array.span.data;
      for (int64_t byte = start; byte < start + bytes; ++byte) Touch(array, byte, writes);
      return;
    }
    for (const Span& buffer : arguments_) {
      if (Holds(buffer, address, bytes)) return;
    }
    Stop("{} of {} bytes out of bounds{}", verb, bytes, Whereabouts(address));
  }

  void Barrier() { Yield(Thread::State::kAtBarrier); }

  void Shuffle(void* value, int bytes, int lane_xor) {
    Thread& thread = threads_[thread_];
    std::memcpy(&thread.offered, value, bytes);
    thread.lane_xor = lane_xor;
    Yield(Thread::State::kAtShuffle);
    std::memcpy(value, &thread.received, bytes);
  }

 private:
  static void Start(context::transfer_t from) {
    running->scheduler_ = from.fctx;
    running->entry_(nullptr);
    running->Yield(Thread::State::kDone);
  }

  void Yield(Thread::State state) {
    threads_[thread_].state = state;
    scheduler_ = context::jump_fcontext(scheduler_, nullptr).fctx;
  }

  // From a fiber, which is never resumed.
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
    const int last = std::min(first + kWarp, Count(threads_));
    while (true) {
      for (int lane = first; lane < last; ++lane) {
        thread_ = lane;
        threads_[lane].resume = context::jump_fcontext(threads_[lane].resume, nullptr).fctx;
        if (!fault_.empty()) Report(fault_);
      }
      const int shuffling = CountIn(Thread::State::kAtShuffle, first, last);
      if (shuffling == 0) return;
      if (shuffling != kWarp) Report("only part of a warp reached a shuffle");
      for (int lane = first; lane < last; ++lane) {
        threads_[lane].received = threads_[lane ^ (threads_[lane].lane_xor % kWarp)].offered;
      }
    }
  }

  void RunBlock() {
    for (const SharedArray& array : shared_) host_.Fill(array.span, kUnsetSharedByte);
    for (int i = 0; i < Count(threads_); ++i) {
      threads_[i] = {.resume = context::make_fcontext(stacks_.get() + (i + 1) * kStackBytes,
                                                      kStackBytes, Start)};
    }
    while (true) {
      ++phase_;
      for (int first = 0; first < Count(threads_); first += kWarp) RunWarp(first);
      const int done = CountIn(Thread::State::kDone, 0, Count(threads_));
      if (done == Count(threads_)) return;
      if (done > 0) Report("some threads left before a barrier that others wait at");
    }
  }

  Device& host_;
  const v1::Launch& launch_;
  SharedObject::Entry entry_;
  std::vector<Span> arguments_;
  std::vector<Thread> threads_;
  std::shared_ptr<char> stacks_;
  std::list<SharedArray> shared_;
  context::fcontext_t scheduler_ = nullptr;
  unsigned block_ = 0;
  int thread_ = 0;
  int64_t phase_ = 0;  // Counts barriers and blocks.
  std::string fault_;
};

class EmulatedModule : public Module {
 public:
  EmulatedModule(Device& host, const v1::Artifact& artifact)
      : host_(host), code_(artifact.binary()), launches_(artifact.launches()) {}

  void Run(const Bindings& bindings) override {
    for (const v1::Launch& launch : launches_)
      Grid(host_, launch, code_.Find(launch.entry() + "_emulated"), bindings).Run();
  }

  double Time(const Bindings& /*bindings*/) override {
    Refuse("the emulator checks kernels; it cannot time them");
  }

 private:
  Device& host_;
  SharedObject code_;
  google::protobuf::RepeatedPtrField<v1::Launch> launches_;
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
void ug_emu_shuffle(void* value, int bytes, int lane_xor) {
  running->Shuffle(value, bytes, lane_xor);
}

void ug_emu_access(void* address, void* value, int bytes, bool writes) {
  running->Access(address, bytes, writes, true);
  std::memcpy(writes ? address : value, writes ? value : address, bytes);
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
  running->Access(address, static_cast<int64_t>(bytes), false, false);
}
void __tsan_write_range(void* address, size_t bytes) {
  running->Access(address, static_cast<int64_t>(bytes), true, false);
}
void* __tsan_memcpy(void* to, const void* from, size_t bytes) {
  return std::memcpy(to, from, bytes);
}
void* __tsan_memset(void* to, int byte, size_t bytes) { return std::memset(to, byte, bytes); }

#define UG_HOOKS(bytes)                                                                    \
  void __tsan_read##bytes(void* address) { running->Access(address, bytes, false, true); } \
  void __tsan_write##bytes(void* address) { running->Access(address, bytes, true, true); } \
  void __tsan_unaligned_read##bytes(void* address) { __tsan_read##bytes(address); }        \
  void __tsan_unaligned_write##bytes(void* address) { __tsan_write##bytes(address); }
UG_HOOKS(1)
UG_HOOKS(2)
UG_HOOKS(4)
UG_HOOKS(8)
UG_HOOKS(16)
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

}  // namespace ugtune
