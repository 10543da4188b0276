#pragma once

#include <functional>

#include "server/daemon.h"

// What each RPC does, with nothing of gRPC. Failures are thrown as Error.
namespace ugtune {

struct Call {
  Daemon& daemon;
  std::function<bool()> cancelled;
  std::string client;
  bool may_tune = true;
};

template <typename Message>
using Stream = std::function<void(const Message&)>;

// tune_handlers.cc
void Tune(const Call& call, const v1::TuneRequest& given, const Stream<v1::TuneResponse>& send);
v1::LookupResponse Lookup(const Call& call, const v1::LookupRequest& request);
v1::ListDevicesResponse ListDevices(const Call& call, const v1::ListDevicesRequest& request);
v1::CalibrateResponse Calibrate(const Call& call, const v1::CalibrateRequest& request);
v1::ListJobsResponse ListJobs(const Call& call, const v1::ListJobsRequest& request);
void WatchJob(const Call& call, const v1::WatchJobRequest& request,
              const Stream<v1::WatchJobResponse>& send);
v1::CancelJobResponse CancelJob(const Call& call, const v1::CancelJobRequest& request);
// The stored best for a build, if any. A stale one is checked first, where the caller may do that.
std::optional<CacheEntry> CheckedBest(const Call& call, const v1::Build& build,
                                      const PlacedKernel& placed);

// build_handlers.cc
v1::ParseResponse Parse(const Call& call, const v1::ParseRequest& request);
v1::CompileResponse Compile(const Call& call, const v1::CompileRequest& request);
v1::ShowResponse Show(const Call& call, const v1::ShowRequest& request);
v1::ExportResponse Export(const Call& call, const v1::ExportRequest& request);
void Check(const Call& call, const v1::CheckRequest& given, const Stream<v1::CheckResponse>& send);

// gradient_handler.cc
v1::DifferentiateResponse Differentiate(const Call& call, const v1::DifferentiateRequest& request);

// cache_handlers.cc
v1::ListEntriesResponse ListEntries(const Call& call, const v1::ListEntriesRequest& request);
v1::GetCacheStatsResponse GetCacheStats(const Call& call, const v1::GetCacheStatsRequest& request);
v1::DeleteEntriesResponse DeleteEntries(const Call& call, const v1::DeleteEntriesRequest& request);
void ExportEntries(const Call& call, const v1::ExportEntriesRequest& request,
                   const Stream<v1::ExportEntriesResponse>& send);
// `read` gives the next piece, or false at the end.
v1::ImportEntriesResponse ImportEntries(const Call& call,
                                        const std::function<bool(v1::ImportEntriesRequest&)>& read);

}  // namespace ugtune
