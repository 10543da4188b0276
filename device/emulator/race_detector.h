#pragma once

#include <cstdint>
#include <vector>

#include "device/emulator/clocks.h"

namespace ugtune::emu {

// Remembers who last touched each byte of shared memory, and traps on an access that does not
// follow those that it conflicts with. Offsets count from the start of shared memory.
class RaceDetector {
 public:
  // Why no ordinary access may touch a byte.
  enum class Hold : uint8_t { kNone, kCopy, kMbarrier };

  RaceDetector(const Clocks& clocks, int64_t bytes, int warpgroups);

  void Read(int thread, int offset, int bytes);
  void Write(int thread, int offset, int bytes, Hold hold = Hold::kNone);
  // It races with reads and writes, but not with its like.
  void AtomicAdd(int thread, int offset, int bytes);
  // A cp.async counts as written by its thread, when that has waited for it.
  void Land(int thread, int offset, int bytes);

  // These take one chunk, through the asynchronous proxy.
  void TensorWrite(int thread, int agent, int offset);
  void ProductRead(const Clock& known, int warpgroup, int offset);

  // When every thread follows all that the others did.
  void ForgetReads();

 private:
  struct Cell {
    Tick written_at = 0;
    int64_t last_read = -1;  // Since that write,
    int64_t last_add = -1;   // as this is.
    int writer = 0;
    Hold hold = Hold::kNone;
  };
  // One cell stands for a chunk until a part of it is touched.
  struct Chunk {
    Cell whole;
    bool split = false;
  };
  struct Reading {
    Tick at = 0;
    int64_t previous = -1;
    int thread = 0;
    bool operator==(const Reading&) const = default;
  };

  template <typename Visit>
  void ForCells(int offset, int bytes, bool overwrites, const Visit& visit);
  void Overwrite(int thread, int offset, int bytes, const Cell& written);
  // Each takes one of a cell's two lists of readings.
  void Note(int thread, int64_t& last);
  void CheckFollows(Observer observer, int64_t last, int byte, const char* verb,
                    const char* earlier) const;
  void CheckLastWrite(Observer observer, const Cell& cell, int byte, const char* verb) const;
  void CheckProxyFence(Observer observer, const Cell& cell, int byte, const char* user) const;
  void CheckProducts(Observer observer, int byte) const;

  const Clocks& clocks_;
  int warpgroups_;
  std::vector<Chunk> chunks_;
  std::vector<Cell> bytes_;
  std::vector<Reading> readings_;
  int64_t forgotten_ = 0;            // The number of the first of those.
  std::vector<Tick> product_reads_;  // By chunk and warpgroup. Empty until the first.
};

}  // namespace ugtune::emu
