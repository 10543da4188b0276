// `run`: runs a kernel's artifact on .npy files, in a worker on this machine.
#include <fmt/format.h>

#include <cmath>

#include "base/error.h"
#include "base/files.h"
#include "base/util.h"
#include "client/cli/npy.h"
#include "client/cli/requests.h"
#include "device/worker/worker.h"

namespace ugtune {
namespace {

namespace fs = std::filesystem;

fs::path FileFor(const std::string& folder, const v1::Parameter& parameter) {
  return folder / fs::path(parameter.name() + ".npy").filename();
}

NpyArray ReadArgument(const std::string& folder, const v1::Parameter& parameter, bool open_ended) {
  NpyArray wanted = {NpyType(parameter.dtype()),
                     {parameter.shape().begin(), parameter.shape().end()}};
  const int64_t count = Product(wanted.shape);
  const int64_t bytes = count * NpyElementSize(wanted.type);
  const std::string path = FileFor(folder, parameter);
  if (!fs::exists(path)) {
    // In ug's languages, an output is also an input where some of its elements keep their values.
    if (parameter.input() && !(open_ended && (count == 0 || parameter.output())))
      Refuse("{}: no such file, and `{}` is an input", path, parameter.name());
    wanted.data.resize(bytes);
    return wanted;
  }
  NpyArray array = ParseNpy(ReadFile(path), path);
  if (array.type != wanted.type) {
    Refuse("{}: it holds {}, and `{}` needs {}{}", path, NpyTypeName(array.type), parameter.name(),
           NpyTypeName(wanted.type),
           parameter.dtype() == v1::DTYPE_BF16 ? " (the bits of bf16)" : "");
  }
  if (open_ended ? std::ssize(array.data) < bytes : array.shape != wanted.shape) {
    Refuse("{}: its shape is ({}), and `{}` needs {}({})", path, fmt::join(array.shape, ", "),
           parameter.name(), open_ended ? "at least " : "", fmt::join(wanted.shape, ", "));
  }
  return array;
}

}  // namespace

int RunCommand(const Flags& flags) {
  Connection daemon(flags.endpoint);
  const std::vector<ChosenKernel> kernels = ChooseKernels(daemon, flags);
  if (kernels.size() != 1)
    Refuse("{} has {} kernels: choose one with -k", flags.files[0], kernels.size());
  if (!fs::is_directory(flags.in)) Refuse("--in {}: no such folder", flags.in);
  const v1::Signature& signature = kernels[0].signature;
  std::vector<NpyArray> arrays;
  for (const v1::Parameter& parameter : signature.parameters())
    arrays.push_back(ReadArgument(flags.in, parameter, signature.open_ended()));
  v1::CompileRequest request;
  *request.mutable_build() = BuildFrom(flags, kernels[0]);
  const v1::CompileResponse compiled = daemon.Compile(request);
  CreateFolder(flags.out);
  if (flags.device == "auto")
    fmt::print(stderr, "running {} on {}\n", signature.name(), compiled.device());

  const TempFolder folder;
  worker::Request task;
  worker::Request::Run& run = *task.mutable_run();
  run.set_device(compiled.device());
  *run.mutable_artifact() = compiled.artifact();
  *run.mutable_signature() = signature;
  for (NpyArray& array : arrays) {
    run.add_files(folder.path() / std::to_string(run.files_size()));
    WriteFile(*run.files().rbegin(), std::exchange(array.data, {}));
  }
  if (const worker::Reply reply = Worker().Call(task, INFINITY); !reply.wrong().empty())
    Broken("{}", reply.wrong());

  for (int i = 0; i < Count(arrays); ++i) {
    if (!signature.parameters(i).output()) continue;
    arrays[i].data = ReadFile(run.files(i));
    const fs::path path = FileFor(flags.out, signature.parameters(i));
    WriteFile(path, PrintNpy(arrays[i]));
    fmt::print("{}\n", path.string());
  }
  return 0;
}

}  // namespace ugtune
