// `save`: writes a kernel's code as one file, which the libraries load and `run` runs.
#include "base/error.h"
#include "client/cli/requests.h"
#include "client/rpc/saved_kernel.h"

namespace ugtune {
namespace {

// With its key and times. Nothing if the cache has none, or the target's device is not here.
std::optional<v1::Result> WinnerToSave(Connection& daemon, const v1::Build& build) try {
  v1::LookupRequest request;
  *request.add_kernels() = build.kernel();
  request.set_device(build.device());
  request.set_target(build.target());
  *request.mutable_options() = build.options();
  const v1::LookupResponse::Answer answer = daemon.Lookup(request).answers(0);
  return answer.state() == v1::ENTRY_STATE_COMPLETE ? std::optional(answer.result()) : std::nullopt;
} catch (const Error& error) {
  if (error.code() != ErrorCode::kMissingTool) throw;
  return std::nullopt;
}

}  // namespace

int SaveCommand(const Flags& flags) {
  Connection daemon(flags.endpoint);
  v1::CompileRequest request;
  *request.mutable_build() = BuildFrom(flags, OnlyKernel(daemon, flags));
  const v1::Build& build = request.build();
  v1::SavedKernel saved;
  *saved.mutable_kernel() = build.kernel();
  *saved.mutable_options() = build.options();
  // This comes first, since it makes a stale winner complete.
  *saved.mutable_result() = ResultOf(daemon.Compile(request));
  if (saved.result().artifact().backend() == v1::BACKEND_EMULATOR)
    Refuse("the emulator's code cannot be saved; for a GPU that is not here, give --target");
  const auto winner = flags.schedule == "best" ? WinnerToSave(daemon, build) : std::nullopt;
  if (winner) *saved.mutable_result() = *winner;
  WriteSavedKernel(flags.out, saved);
  fmt::print("{}: {} for {}, {}\n", flags.out, saved.result().signature().name(),
             saved.result().artifact().target(), winner ? "tuned" : "not tuned");
  return 0;
}

}  // namespace ugtune
