#include "server/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/exposer.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>

#include "base/address.h"
#include "base/enum_names.h"
#include "base/error.h"

namespace ugtune {

struct Metrics::Families {
  template <typename Builder>
  auto Make(Builder builder, const std::string& name, const std::string& help)
      -> decltype(builder.Register(std::declval<prometheus::Registry&>())) {
    return builder.Name("ugtune_" + name).Help(help).Register(*registry);
  }

  std::shared_ptr<prometheus::Registry> registry = std::make_shared<prometheus::Registry>();
  prometheus::Family<prometheus::Counter>& calls =
      Make(prometheus::BuildCounter(), "calls_total", "RPCs that ended.");
  prometheus::Family<prometheus::Histogram>& call_seconds =
      Make(prometheus::BuildHistogram(), "call_seconds", "How long RPCs took.");
  prometheus::Family<prometheus::Counter>& lookups =
      Make(prometheus::BuildCounter(), "lookups_total", "What Tune and Lookup found in the cache.");
  prometheus::Family<prometheus::Counter>& trials =
      Make(prometheus::BuildCounter(), "trials_total", "Candidates that were tried.");
  prometheus::Family<prometheus::Counter>& ended =
      Make(prometheus::BuildCounter(), "jobs_ended_total", "Jobs that ended.");
  prometheus::Family<prometheus::Gauge>& jobs =
      Make(prometheus::BuildGauge(), "jobs", "Jobs that are queued or running.");
  prometheus::Gauge& cache_bytes =
      Make(prometheus::BuildGauge(), "cache_bytes", "The size of the cache file.").Add({});
  std::unique_ptr<prometheus::Exposer> exposer;
};

Metrics::Metrics() : families_(std::make_unique<Families>()) {}
Metrics::~Metrics() = default;

int Metrics::Expose(const std::string& address) {
  if (!IsLoopback(address))
    Refuse("--metrics {}: metrics have no access control, so use 127.0.0.1:PORT", address);
  try {
    families_->exposer = std::make_unique<prometheus::Exposer>(address, 1);
  } catch (const std::exception&) {
    Broken("cannot serve metrics on {}: is the port in use?", address);
  }
  families_->exposer->RegisterCollectable(families_->registry);
  return families_->exposer->GetListeningPorts().at(0);
}

void Metrics::CountCall(const std::string& method, const std::string& status, double seconds) {
  static const prometheus::Histogram::BucketBoundaries kSeconds = {0.0005, 0.002, 0.01, 0.1,
                                                                   1,      10,    60,   600};
  families_->calls.Add({{"method", method}, {"status", status}}).Increment();
  families_->call_seconds.Add({{"method", method}}, kSeconds).Observe(seconds);
}

void Metrics::CountLookup(v1::EntryState found) {
  families_->lookups.Add({{"state", LowerName(found)}}).Increment();
}

void Metrics::CountTrial(v1::Outcome outcome) {
  families_->trials.Add({{"outcome", LowerName(outcome)}}).Increment();
}

void Metrics::CountEnded(const v1::Job& job) {
  families_->ended.Add({{"kind", job.kind()}, {"state", LowerName(job.state())}}).Increment();
}

void Metrics::SetLoad(const std::vector<v1::Job>& live, int64_t cache_bytes) {
  for (const v1::JobState state : {v1::JOB_STATE_QUEUED, v1::JOB_STATE_RUNNING}) {
    families_->jobs.Add({{"state", LowerName(state)}})
        .Set(static_cast<double>(std::ranges::count(live, state, &v1::Job::state)));
  }
  families_->cache_bytes.Set(static_cast<double>(cache_bytes));
}

}  // namespace ugtune
