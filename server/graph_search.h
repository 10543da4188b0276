#pragma once

#include <optional>
#include <string>
#include <vector>

#include "server/cut_graph.h"
#include "server/daemon.h"

namespace ugtune {

// What is stored of a graph, for one place: its parts' entries, and a note of its last search.
class StoredGraph {
 public:
  // The arguments must outlive it.
  StoredGraph(Daemon& daemon, const CutGraph& graph, const Placement& place);

  const std::optional<CacheEntry>& entry(int part) const { return entries_[part]; }
  // A search that has ended makes it complete, even if its budget reached only some of the parts.
  v1::EntryState state() const;
  bool HasEnded() const { return !note_.key().empty(); }
  bool IsHitFor(const v1::TuneRequest& request) const;
  // As for a hit, but with no schedule or artifact.
  v1::Result Result() const;

  // Reads a part's entry again.
  void Refresh(int part);
  // For a part with no entry.
  void SetDefaultTime(int part, const v1::Timing& timing, double floor_us);
  void NoteSearch(bool sampled);

 private:
  std::string NoteKey() const;

  Daemon& daemon_;
  const CutGraph& graph_;
  const Placement& place_;
  std::vector<std::optional<CacheEntry>> entries_;
  v1::Result note_;  // The result of that search. It has a key only if there was one.
};

// Spends the request's budget on the parts that have the most time to give. Its result's entry has
// just a `result`, with no schedule or artifact.
JobResult RunGraphSearch(Daemon& daemon, const CutGraph& graph, const v1::TuneRequest& request,
                         const Turn& turn);

}  // namespace ugtune
