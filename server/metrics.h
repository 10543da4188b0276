#pragma once

#include <memory>
#include <string>
#include <vector>

#include "ugtune/v1/tuner.pb.h"

namespace ugtune {

// What Prometheus may scrape; docs/team.md lists it. Any thread may call it.
class Metrics {
 public:
  Metrics();
  ~Metrics();

  // Serves /metrics at HOST:PORT, which must be on loopback. Gives the port.
  int Expose(const std::string& address);

  void CountCall(const std::string& method, const std::string& status, double seconds);
  void CountLookup(v1::EntryState found);
  void CountTrial(v1::Outcome outcome);
  void CountEnded(const v1::Job& job);
  void SetLoad(const std::vector<v1::Job>& live, int64_t cache_bytes);

 private:
  struct Families;
  std::unique_ptr<Families> families_;
};

}  // namespace ugtune
