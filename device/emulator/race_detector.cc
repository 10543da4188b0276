#include "device/emulator/race_detector.h"

#include <algorithm>

#include "device/emulator/tile_layout.h"
#include "device/emulator/trap.h"
#include "device/emulator/warpgroup_product.h"

namespace ugtune::emu {
namespace {

[[noreturn]] void TrapOnRace(int byte, const char* verb, const char* earlier) {
  Trap("race in shared memory: byte {} is {} after another thread {} it, with no barrier between",
       byte, verb, earlier);
}

}  // namespace

RaceDetector::RaceDetector(const Clocks& clocks, int64_t bytes, int warpgroups)
    : clocks_(clocks),
      warpgroups_(warpgroups),
      chunks_(CeilDiv(bytes, kChunkBytes)),
      bytes_(RoundUp(bytes, kChunkBytes)) {}

template <typename Visit>
void RaceDetector::ForCells(int offset, int bytes, bool overwrites, const Visit& visit) {
  for (int at = offset; at < offset + bytes;) {
    Chunk& chunk = chunks_[at / kChunkBytes];
    const int first = at - at % kChunkBytes;
    const int end = std::min(offset + bytes, first + kChunkBytes);
    const bool all = end - at == kChunkBytes;
    if (all && !chunk.split) {
      visit(chunk.whole, at);
    } else {
      if (!chunk.split) std::fill_n(&bytes_[first], kChunkBytes, chunk.whole);
      for (int byte = at; byte < end; ++byte) visit(bytes_[byte], byte);
      chunk.split = !(all && overwrites);
      if (!chunk.split) chunk.whole = bytes_[first];
    }
    at = end;
  }
}

void RaceDetector::CheckLastWrite(Observer observer, const Cell& cell, int byte,
                                  const char* verb) const {
  if (cell.hold != Hold::kNone && clocks_.InThisBlock(cell.written_at)) {
    Trap("byte {} of shared memory is {} {}", byte, verb,
         cell.hold == Hold::kCopy ? "before the wait for its asynchronous copy"
                                  : "while it is part of an mbarrier");
  }
  if (clocks_.Follows(observer, cell.writer, cell.written_at)) return;
  if (clocks_.IsThread(cell.writer)) TrapOnRace(byte, verb, "wrote");
  Trap("byte {} of shared memory is {} before the wait for its tensor copy", byte, verb);
}

void RaceDetector::CheckProxyFence(Observer observer, const Cell& cell, int byte,
                                   const char* user) const {
  if (clocks_.IsThread(cell.writer) &&
      !clocks_.FollowsFence(observer, cell.writer, cell.written_at)) {
    Trap("{} takes byte {} of shared memory, but thread {} made no proxy fence after writing it",
         user, byte, cell.writer);
  }
}

// A warp's wait tells nothing of the other three.
void RaceDetector::CheckProducts(Observer observer, int byte) const {
  constexpr int kWarps = kWarpgroupLanes / kWarpLanes;
  const Tick* read_at = &product_reads_[byte / kChunkBytes * warpgroups_];
  for (int warp = 0; warp < warpgroups_ * kWarps; ++warp) {
    if (!clocks_.Follows(observer, clocks_.ProductsOf(warp), read_at[warp / kWarps]))
      Trap("byte {} of shared memory is written while warp {}'s wgmma may read it", byte, warp);
  }
}

void RaceDetector::Note(int thread, int64_t& last) {
  const Reading reading = {clocks_.now(), std::max(last, forgotten_ - 1), thread};
  if (reading.previous >= forgotten_) {
    const Reading& before = readings_[reading.previous - forgotten_];
    if (before.thread == thread && before.at == reading.at) return;
  }
  // The bytes of one access mostly have one history.
  if (readings_.empty() || readings_.back() != reading) readings_.push_back(reading);
  last = forgotten_ + std::ssize(readings_) - 1;
}

void RaceDetector::CheckFollows(Observer observer, int64_t last, int byte, const char* verb,
                                const char* earlier) const {
  while (last >= forgotten_) {
    const Reading& reading = readings_[last - forgotten_];
    if (!clocks_.Follows(observer, reading.thread, reading.at)) TrapOnRace(byte, verb, earlier);
    last = reading.previous;
  }
}

void RaceDetector::Read(int thread, int offset, int bytes) {
  const Observer observer = clocks_.Of(thread);
  ForCells(offset, bytes, false, [&](Cell& cell, int byte) {
    CheckLastWrite(observer, cell, byte, "read");
    CheckFollows(observer, cell.last_add, byte, "read", "added to");
    Note(thread, cell.last_read);
  });
}

void RaceDetector::AtomicAdd(int thread, int offset, int bytes) {
  const Observer observer = clocks_.Of(thread);
  ForCells(offset, bytes, false, [&](Cell& cell, int byte) {
    CheckLastWrite(observer, cell, byte, "added to");
    CheckFollows(observer, cell.last_read, byte, "added to", "read");
    Note(thread, cell.last_add);
  });
}

void RaceDetector::Overwrite(int thread, int offset, int bytes, const Cell& written) {
  const Observer observer = clocks_.Of(thread);
  ForCells(offset, bytes, true, [&](Cell& cell, int byte) {
    CheckLastWrite(observer, cell, byte, "written");
    if (!clocks_.IsThread(written.writer)) CheckProxyFence(observer, cell, byte, "a tensor copy");
    CheckFollows(observer, cell.last_read, byte, "written", "read");
    CheckFollows(observer, cell.last_add, byte, "written", "added to");
    if (!product_reads_.empty() && (byte == offset || byte % kChunkBytes == 0))
      CheckProducts(observer, byte);
    cell = written;
  });
}

void RaceDetector::Write(int thread, int offset, int bytes, Hold hold) {
  Overwrite(thread, offset, bytes, {.written_at = clocks_.now(), .writer = thread, .hold = hold});
}

void RaceDetector::Land(int thread, int offset, int bytes) {
  ForCells(offset, bytes, true, [&](Cell& cell, int /*byte*/) {
    cell = {.written_at = clocks_.now(), .writer = thread};
  });
}

void RaceDetector::TensorWrite(int thread, int agent, int offset) {
  Overwrite(thread, offset, kChunkBytes, {.written_at = clocks_.now(), .writer = agent});
}

void RaceDetector::ProductRead(const Clock& known, int warpgroup, int offset) {
  ForCells(offset, kChunkBytes, false, [&](const Cell& cell, int byte) {
    CheckLastWrite({&known}, cell, byte, "read by wgmma");
    CheckProxyFence({&known}, cell, byte, "wgmma");
  });
  if (product_reads_.empty()) product_reads_.resize(chunks_.size() * warpgroups_);
  product_reads_[offset / kChunkBytes * warpgroups_ + warpgroup] = clocks_.now();
}

void RaceDetector::ForgetReads() {
  forgotten_ += std::ssize(readings_);
  readings_.clear();
}

}  // namespace ugtune::emu
