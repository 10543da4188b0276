#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <stop_token>
#include <string>

#include "ugtune/v1/tuner.pb.h"

namespace ugtune {

// Where a daemon is, and how to be let in. What is left empty comes from UG_TUNE_SERVER,
// UG_TUNE_TOKEN, UG_TUNE_TLS_CA, UG_TUNE_TLS_CERT and UG_TUNE_TLS_KEY.
struct Endpoint {
  // A socket's path, a gRPC address, or tls://HOST:PORT. With none, it is the daemon of
  // $UG_TUNE_HOME, which is started if none runs.
  std::string server;
  std::string token;
  // PEM files. Any of them turns TLS on for a TCP address.
  std::string tls_ca;
  std::string tls_cert;
  std::string tls_key;
  std::filesystem::path programs;  // Where ug-tuned is; by default, beside this executable.
};

// A daemon, as plain calls that any thread may make. A failed one throws the daemon's Error. One to
// a daemon that has stopped answering fails after $UG_TUNE_TIMEOUT seconds.
class Connection {
 public:
  using OnProgress = std::function<void(const v1::Progress&)>;

  explicit Connection(const Endpoint& endpoint = {});
  ~Connection();

  // Gives the last message: a result, or a detached job.
  v1::TuneResponse Tune(const v1::TuneRequest& request, const OnProgress& on_progress,
                        const std::stop_token& stop = {});
  void Check(const v1::CheckRequest& request,
             const std::function<void(const v1::CheckResponse&)>& on_schedule);
  // Any number of kernels: they are sent in batches.
  v1::LookupResponse Lookup(const v1::LookupRequest& request);
  v1::CompileResponse Compile(const v1::CompileRequest& request);
  v1::ParseResponse Parse(const v1::ParseRequest& request);
  v1::ShowResponse Show(const v1::ShowRequest& request);
  v1::DifferentiateResponse Differentiate(const v1::DifferentiateRequest& request);
  v1::ExportResponse Export(const v1::ExportRequest& request);
  v1::ListDevicesResponse ListDevices();
  v1::CalibrateResponse Calibrate(const v1::CalibrateRequest& request);

  v1::ListJobsResponse ListJobs(bool ended);
  // Gives the last message, which has a result unless the job is a check.
  v1::WatchJobResponse WatchJob(const std::string& id, const OnProgress& on_progress,
                                const std::stop_token& stop = {});
  v1::Job CancelJob(const std::string& id);

  // Gathers all the pages.
  v1::ListEntriesResponse ListEntries(const v1::ListEntriesRequest& request);
  v1::GetCacheStatsResponse GetCacheStats(const v1::EntryFilter& filter);
  v1::DeleteEntriesResponse DeleteEntries(const v1::DeleteEntriesRequest& request);
  std::string ExportEntries(const v1::EntryFilter& filter);
  v1::ImportEntriesResponse ImportEntries(const std::string& text, const std::string& file_name,
                                          bool replace);

  // Ends the daemon; a local one is gone when this returns. False if no local one was running.
  static bool Stop(const Endpoint& endpoint = {});

 private:
  class Channel;
  std::unique_ptr<Channel> channel_;
};

}  // namespace ugtune
