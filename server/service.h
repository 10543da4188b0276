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
  Service(Daemon& daemon, const Access& access);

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

  // These take the request as bytes. It is parsed only once its caller is known, and its size.
  template <typename Request, typename Response>
  void AddUnary(const char* method, Privilege needs,
                Response (*handler)(const Call&, const Request&));
  template <typename Request, typename Response>
  void AddStreaming(const char* method, Privilege needs,
                    void (*handler)(const Call&, const Request&, const Stream<Response>&));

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
