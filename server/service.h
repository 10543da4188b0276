#pragma once

#include <atomic>
#include <chrono>

#include "server/handlers.h"
#include "ugtune/v1/tuner.grpc.pb.h"

namespace ugtune {

// Connects the handlers to gRPC, and keeps track of whether the daemon is wanted.
class Service final : public v1::TunerService::Service {
 public:
  explicit Service(Cache& cache) : cache_(cache) {}

  // Running jobs then wind up as if they were cancelled.
  void Stop() { stopping_ = true; }
  bool stopping() const { return stopping_; }
  // 0 while a call is running.
  double IdleSeconds() const;

 private:
  using Context = grpc::ServerContext;
  using Clock = std::chrono::steady_clock;

  grpc::Status Tune(Context* context, const v1::TuneRequest* request,
                    grpc::ServerWriter<v1::TuneResponse>* writer) override;
  grpc::Status Check(Context* context, const v1::CheckRequest* request,
                     grpc::ServerWriter<v1::CheckResponse>* writer) override;
  grpc::Status Shutdown(Context* context, const v1::ShutdownRequest* request,
                        v1::ShutdownResponse* response) override;

#define UG_UNARY(Name)                                                                           \
  grpc::Status Name(Context* context, const v1::Name##Request* request,                          \
                    v1::Name##Response* response) override {                                     \
    return Serve(*context, [&](const Call& call) { *response = ugtune::Name(call, *request); }); \
  }
  UG_UNARY(Lookup)
  UG_UNARY(Compile)
  UG_UNARY(Parse)
  UG_UNARY(Show)
  UG_UNARY(Export)
  UG_UNARY(ListDevices)
  UG_UNARY(ListEntries)
#undef UG_UNARY

  grpc::Status Serve(const Context& context, const std::function<void(const Call&)>& handler);

  Cache& cache_;
  Machine machine_;
  std::atomic<bool> stopping_ = false;
  std::atomic<int> running_ = 0;
  std::atomic<Clock::time_point> last_call_ = Clock::now();
};

}  // namespace ugtune
