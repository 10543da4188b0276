#include "server/service.h"

#include <absl/status/status.h>
#include <spdlog/spdlog.h>

#include "base/error.h"
#include "base/status_codes.h"
#include "base/util.h"

namespace ugtune {
namespace {

// A status travels in a header, and clients refuse large ones.
constexpr size_t kLongestMessage = 2000;
constexpr size_t kLargestImportBytes = size_t{1} << 30;

}  // namespace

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
    handler({daemon_, [&] { return stopping_ || context.IsCancelled(); }, caller.name,
             caller.privilege >= Privilege::kWrite});
  } catch (const std::exception& failure) {
    const auto* error = dynamic_cast<const Error*>(&failure);
    const ErrorCode code = error != nullptr ? error->code() : ErrorCode::kInternal;
    status = {StatusOf(code), std::string(failure.what()).substr(0, kLongestMessage)};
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
    v1::ImportEntriesRequest whole;
    reader->Read(&whole);
    for (v1::ImportEntriesRequest piece; reader->Read(&piece);) {
      *whole.mutable_text() += piece.text();
      if (whole.text().size() > kLargestImportBytes) Refuse("import at most 1 GiB at a time");
    }
    *response = ugtune::ImportEntries(call, whole);
  });
}

grpc::Status Service::Shutdown(Context* context, const v1::ShutdownRequest* /*request*/,
                               v1::ShutdownResponse* /*response*/) {
  return Serve(*context, "Shutdown", Privilege::kAdmin, [&](const Call& /*call*/) { Stop(); });
}

}  // namespace ugtune
