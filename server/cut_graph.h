#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_set>
#include <vector>

#include "server/spelling.h"

namespace ugtune {

// All that the daemon needs of a graph. It never changes, so any thread may read it.
struct CutGraph {
  // No two have one key.
  struct Part {
    v1::Kernel kernel;
    v1::Result::Part facts;  // Its key, name, count and work.
    // Its inputs that are the whole's in its first step: their names here, and there.
    std::map<std::string, std::string> inputs;
  };

  v1::Signature signature;
  std::string key;
  std::vector<Part> parts;
  v1::Artifact outline;
  // Why it cannot be run as one kernel, if it cannot.
  std::optional<std::string> why_only_a_graph;
};

// Tells large kernels from small ones, and remembers the latest. Any thread may call it.
class CutGraphs {
 public:
  explicit CutGraphs(Spellings& spellings) : spellings_(spellings) {}

  // Null for a small kernel. Unless a graph is `wanted`, also for any that can do without.
  std::shared_ptr<const CutGraph> Find(const v1::Kernel& message, bool wanted);

 private:
  Spellings& spellings_;
  std::mutex mutex_;
  // All by the hashes of their messages.
  std::unordered_set<std::string> small_;
  std::unordered_set<std::string> able_to_stay_whole_;
  std::list<std::pair<std::string, std::shared_ptr<const CutGraph>>> recent_;  // The latest first.
};

}  // namespace ugtune
