#pragma once

#include <atomic>
#include <chrono>

#include "server/access.h"
#include "server/handlers.h"
#include "ugtune/v1/tuner.grpc.pb.h"

namespace ugtune {

// Connects the handlers to gRPC, admits callers, and keeps track of whether the daemon is wanted.
class Service final : public v1::TunerService::Service {
 public:
  Service(Daemon& daemon, const Access& access) : daemon_(daemon), access_(access) {}

  // Jobs and calls then wind up as if they were cancelled.
  void Stop() {
    daemon_.jobs.Stop();
    stopping_ = true;
  }
  bool stopping() const { return stopping_; }
  // 0 while a call is running.
  double IdleSeconds() const;

 private:
  using Context = grpc::ServerContext;
  using Clock = std::chrono::steady_clock;

#define UG_UNARY(Name, needs)                                                          \
  grpc::Status Name(Context* context, const v1::Name##Request* request,                \
                    v1::Name##Response* response) override {                           \
    return Serve(*context, #Name, Privilege::needs,                                    \
                 [&](const Call& call) { *response = ugtune::Name(call, *request); }); \
  }
#define UG_STREAMING(Name, needs)                                                     \
  grpc::Status Name(Context* context, const v1::Name##Request* request,               \
                    grpc::ServerWriter<v1::Name##Response>* writer) override {        \
    return Serve(*context, #Name, Privilege::needs, [&](const Call& call) {           \
      ugtune::Name(call, *request, [&](const auto& event) { writer->Write(event); }); \
    });                                                                               \
  }
  UG_UNARY(Lookup, kRead)
  UG_UNARY(Compile, kRead)
  UG_UNARY(Parse, kRead)
  UG_UNARY(Show, kRead)
  UG_UNARY(Export, kRead)
  UG_UNARY(ListDevices, kRead)
  UG_UNARY(ListJobs, kRead)
  UG_UNARY(ListEntries, kRead)
  UG_UNARY(GetCacheStats, kRead)
  UG_STREAMING(WatchJob, kRead)
  UG_STREAMING(ExportEntries, kRead)
  UG_STREAMING(Tune, kWrite)
  UG_STREAMING(Check, kWrite)
  UG_UNARY(Calibrate, kWrite)
  UG_UNARY(CancelJob, kWrite)
  UG_UNARY(DeleteEntries, kWrite)
#undef UG_UNARY
#undef UG_STREAMING
  grpc::Status ImportEntries(Context* context, grpc::ServerReader<v1::ImportEntriesRequest>* reader,
                             v1::ImportEntriesResponse* response) override;
  grpc::Status Shutdown(Context* context, const v1::ShutdownRequest* request,
                        v1::ShutdownResponse* response) override;

  grpc::Status Serve(const Context& context, const char* method, Privilege needs,
                     const std::function<void(const Call&)>& handler);

  Daemon& daemon_;
  const Access& access_;
  std::atomic<bool> stopping_ = false;
  std::atomic<int> running_ = 0;
  std::atomic<Clock::time_point> last_call_ = Clock::now();
};

}  // namespace ugtune
