#pragma once

#include <mutex>
#include <optional>
#include <unordered_map>

#include "db/cache.h"
#include "ir/canonical/program.h"

namespace ugtune {

std::string HashOfMessage(const v1::Kernel& message);

// All that a hit needs to know of how one caller wrote a kernel.
struct Spelling {
  std::string key;
  v1::Signature signature;
  std::vector<int> positions;  // As in Program.
  // The schedule that was last served, under both namings.
  std::string canonical_schedule;
  std::string schedule;
};

// The latest few thousand, by the hash of their messages: finding a key takes many times as long as
// the rest of a lookup. Any thread may call it.
class Spellings {
 public:
  std::optional<Spelling> Find(const std::string& hash);
  void Remember(const std::string& hash, const Spelling& spelling);

 private:
  std::mutex mutex_;
  std::unordered_map<std::string, Spelling> recent_;
  std::unordered_map<std::string, Spelling> older_;
};

// A request's kernel, which must outlive this. It is read only if its spelling is new.
class AskedKernel {
 public:
  AskedKernel(Spellings& spellings, const v1::Kernel& message);

  const std::string& key() const { return spelling_.key; }
  const v1::Signature& signature() const { return spelling_.signature; }
  const Program& program();
  // A stored result in this caller's names and argument order.
  v1::Result Answer(CacheEntry entry, bool cached, bool omit_artifact);

 private:
  Spellings& spellings_;
  const v1::Kernel& message_;
  std::string hash_;
  Spelling spelling_;
  Kernel kernel_;  // Read along with `program_`.
  std::optional<Program> program_;
};

}  // namespace ugtune
