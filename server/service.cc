#include "server/service.h"

#include <spdlog/spdlog.h>

#include "base/error.h"

namespace ugtune {
namespace {

// A status travels in a header, and clients refuse large ones.
constexpr size_t kLongestMessage = 2000;

grpc::StatusCode StatusOf(ErrorCode code) {
  switch (code) {
    case ErrorCode::kInvalidInput: return grpc::INVALID_ARGUMENT;
    case ErrorCode::kNotFound: return grpc::NOT_FOUND;
    case ErrorCode::kMissingTool: return grpc::FAILED_PRECONDITION;
    case ErrorCode::kOutOfMemory: return grpc::RESOURCE_EXHAUSTED;
    case ErrorCode::kCancelled: return grpc::CANCELLED;
    case ErrorCode::kInternal: break;
  }
  return grpc::INTERNAL;
}

}  // namespace

double Service::IdleSeconds() const {
  return running_ > 0 ? 0 : std::chrono::duration<double>(Clock::now() - last_call_.load()).count();
}

grpc::Status Service::Serve(const Context& context,
                            const std::function<void(const Call&)>& handler) {
  ++running_;
  grpc::Status status;
  try {
    handler({machine_, cache_, [&] { return stopping_ || context.IsCancelled(); }});
  } catch (const std::exception& failure) {
    const auto* error = dynamic_cast<const Error*>(&failure);
    status = {error != nullptr ? StatusOf(error->code()) : grpc::INTERNAL,
              std::string(failure.what()).substr(0, kLongestMessage)};
    if (status.error_code() == grpc::INTERNAL) spdlog::error("{}", failure.what());
  }
  last_call_ = Clock::now();
  --running_;
  return status;
}

grpc::Status Service::Tune(Context* context, const v1::TuneRequest* request,
                           grpc::ServerWriter<v1::TuneResponse>* writer) {
  return Serve(*context, [&](const Call& call) {
    ugtune::Tune(call, *request, [&](const v1::TuneResponse& event) { writer->Write(event); });
  });
}

grpc::Status Service::Check(Context* context, const v1::CheckRequest* request,
                            grpc::ServerWriter<v1::CheckResponse>* writer) {
  return Serve(*context, [&](const Call& call) {
    ugtune::Check(call, *request, [&](const v1::CheckResponse& event) { writer->Write(event); });
  });
}

grpc::Status Service::Shutdown(Context* /*context*/, const v1::ShutdownRequest* /*request*/,
                               v1::ShutdownResponse* /*response*/) {
  Stop();
  return grpc::Status::OK;
}

}  // namespace ugtune
