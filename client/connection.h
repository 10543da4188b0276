#pragma once

#include <functional>
#include <memory>
#include <string>

#include "ugtune/v1/tuner.pb.h"

namespace ugtune {

// A daemon, as plain calls. A failed one throws an Error with the daemon's message.
class Connection {
 public:
  // `server` is a socket's path or a gRPC address. If it is empty, this is the daemon of
  // $UG_TUNE_HOME, which is started if none runs.
  explicit Connection(const std::string& server);
  ~Connection();
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;

  v1::Result Tune(const v1::TuneRequest& request,
                  const std::function<void(const v1::Progress&)>& on_progress);
  void Check(const v1::CheckRequest& request,
             const std::function<void(const v1::CheckResponse&)>& on_schedule);
  v1::LookupResponse Lookup(const v1::LookupRequest& request);
  v1::CompileResponse Compile(const v1::CompileRequest& request);
  v1::ParseResponse Parse(const v1::ParseRequest& request);
  v1::ShowResponse Show(const v1::ShowRequest& request);
  v1::ExportResponse Export(const v1::ExportRequest& request);
  v1::ListDevicesResponse ListDevices();
  v1::ListEntriesResponse ListEntries(const v1::ListEntriesRequest& request);

  // Ends the daemon; a local one is gone when this returns. False if no local one was running.
  static bool Stop(const std::string& server);

 private:
  struct Channel;
  std::unique_ptr<Channel> channel_;
};

}  // namespace ugtune
