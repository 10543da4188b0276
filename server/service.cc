#include "server/service.h"

#include <absl/status/status.h>
#include <grpcpp/support/method_handler.h>
#include <grpcpp/support/proto_buffer_reader.h>
#include <spdlog/spdlog.h>

#include "base/cancellation.h"
#include "base/error.h"
#include "base/status_codes.h"
#include "base/utf8.h"
#include "base/util.h"
#include "ir/message/message_size.h"

namespace ugtune {
namespace {

// A status travels in a header, and clients refuse large ones.
constexpr size_t kLongestMessage = 2000;

// As the generated service numbers them.
int IndexOfMethod(const char* method) {
  return v1::TuneRequest::descriptor()->file()->service(0)->FindMethodByName(method)->index();
}

template <typename Request, typename Reader>
Request ReadRequest(Reader& reader) {
  grpc::ByteBuffer bytes;
  if (!reader.Read(&bytes)) Fail(ErrorCode::kCancelled, "no request came");
  if (grpc::ProtoBufferReader stream(&bytes);
      const auto excess = MessageExcess(*Request::descriptor(), stream))
    Refuse("the request is too large: {}", *excess);
  Request request;
  if (!grpc::SerializationTraits<Request>::Deserialize(&bytes, &request).ok())
    Refuse("the request is not a {}, or a string in it is not UTF-8", request.GetTypeName());
  return request;
}

ErrorCode CodeOfFailure(const std::exception& failure) {
  if (const auto* error = dynamic_cast<const Error*>(&failure)) return error->code();
  return dynamic_cast<const Abandoned*>(&failure) != nullptr ? ErrorCode::kCancelled
                                                             : ErrorCode::kInternal;
}

}  // namespace

template <typename Request, typename Response>
void Service::AddUnary(const char* method, Privilege needs,
                       Response (*handler)(const Call&, const Request&)) {
  const auto serve = [=, this](Context* context, auto* stream) {
    return Serve(*context, method, needs, [&](const Call& call) {
      stream->Write(handler(call, ReadRequest<Request>(*stream)),
                    grpc::WriteOptions().set_last_message());
    });
  };
  MarkMethodStreamed(IndexOfMethod(method),
                     new grpc::internal::StreamedUnaryHandler<grpc::ByteBuffer, Response>(serve));
}

template <typename Request, typename Response>
void Service::AddStreaming(const char* method, Privilege needs,
                           void (*handler)(const Call&, const Request&, const Stream<Response>&)) {
  const auto serve = [=, this](Context* context, auto* stream) {
    return Serve(*context, method, needs, [&](const Call& call) {
      handler(call, ReadRequest<Request>(*stream),
              [&](const Response& event) { stream->Write(event); });
    });
  };
  MarkMethodStreamed(
      IndexOfMethod(method),
      new grpc::internal::SplitServerStreamingHandler<grpc::ByteBuffer, Response>(serve));
}

Service::Service(Daemon& daemon, const Access& access) : daemon_(daemon), access_(access) {
  AddUnary("Lookup", Privilege::kRead, ugtune::Lookup);
  AddUnary("Compile", Privilege::kRead, ugtune::Compile);
  AddUnary("Parse", Privilege::kRead, ugtune::Parse);
  AddUnary("Differentiate", Privilege::kRead, ugtune::Differentiate);
  AddUnary("Show", Privilege::kRead, ugtune::Show);
  AddUnary("Export", Privilege::kRead, ugtune::Export);
  AddUnary("ListDevices", Privilege::kRead, ugtune::ListDevices);
  AddUnary("ListJobs", Privilege::kRead, ugtune::ListJobs);
  AddUnary("ListEntries", Privilege::kRead, ugtune::ListEntries);
  AddUnary("GetCacheStats", Privilege::kRead, ugtune::GetCacheStats);
  AddStreaming("WatchJob", Privilege::kRead, ugtune::WatchJob);
  AddStreaming("ExportEntries", Privilege::kRead, ugtune::ExportEntries);
  AddStreaming("Tune", Privilege::kWrite, ugtune::Tune);
  AddStreaming("Check", Privilege::kWrite, ugtune::Check);
  AddUnary("Calibrate", Privilege::kWrite, ugtune::Calibrate);
  AddUnary("CancelJob", Privilege::kWrite, ugtune::CancelJob);
  AddUnary("DeleteEntries", Privilege::kWrite, ugtune::DeleteEntries);
}

double Service::IdleSeconds() const {
  return running_ > 0 ? 0 : std::chrono::duration<double>(Clock::now() - last_call_.load()).count();
}

grpc::Status Service::Serve(const Context& context, const char* method, Privilege needs,
                            const std::function<void(const Call&)>& handler) {
  ++running_;
  const Stopwatch clock;
  grpc::Status status;
  try {
    const Caller caller = access_.Identify(context);
    if (caller.privilege < needs) {
      Fail(ErrorCode::kDenied, "{} needs the role `{}`, which {} does not have", method,
           needs == Privilege::kAdmin ? "admin" : "write", caller.name);
    }
    const auto cancelled = [&] { return stopping_ || context.IsCancelled(); };
    const AbandonableWork work(cancelled);
    handler({daemon_, cancelled, caller.name, caller.privilege >= Privilege::kWrite});
  } catch (const std::exception& failure) {
    const ErrorCode code = CodeOfFailure(failure);
    status = {StatusOf(code), AsUtf8(std::string_view(failure.what()).substr(0, kLongestMessage))};
    if (code == ErrorCode::kInternal || code == ErrorCode::kDamaged)
      spdlog::error("{}: {}", method, failure.what());
    if (code == ErrorCode::kUnauthenticated || code == ErrorCode::kDenied)
      spdlog::warn("refused {}: {}", context.peer(), failure.what());
  }
  daemon_.metrics.CountCall(
      method, absl::StatusCodeToString(static_cast<absl::StatusCode>(status.error_code())),
      clock.Seconds());
  last_call_ = Clock::now();
  --running_;
  return status;
}

grpc::Status Service::ImportEntries(Context* context,
                                    grpc::ServerReader<v1::ImportEntriesRequest>* reader,
                                    v1::ImportEntriesResponse* response) {
  return Serve(*context, "ImportEntries", Privilege::kWrite, [&](const Call& call) {
    *response = ugtune::ImportEntries(
        call, [&](v1::ImportEntriesRequest& piece) { return reader->Read(&piece); });
  });
}

grpc::Status Service::Shutdown(Context* context, const v1::ShutdownRequest* /*request*/,
                               v1::ShutdownResponse* /*response*/) {
  return Serve(*context, "Shutdown", Privilege::kAdmin, [&](const Call& /*call*/) { Stop(); });
}

}  // namespace ugtune
