// `run`: loads a kernel's artifact in this process, and runs it on .npy files.
#include <fmt/format.h>

#include <functional>
#include <numeric>

#include "base/error.h"
#include "base/files.h"
#include "base/util.h"
#include "client/npy.h"
#include "client/requests.h"
#include "device/device.h"

namespace ugtune {
namespace {

namespace fs = std::filesystem;

fs::path FileFor(const std::string& folder, const v1::Parameter& parameter) {
  return folder / fs::path(parameter.name() + ".npy").filename();
}

NpyArray ReadArgument(const std::string& folder, const v1::Parameter& parameter, bool open_ended) {
  NpyArray wanted = {NpyType(parameter.dtype()),
                     {parameter.shape().begin(), parameter.shape().end()}};
  const int64_t count =
      std::accumulate(wanted.shape.begin(), wanted.shape.end(), int64_t{1}, std::multiplies());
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

  const std::unique_ptr<Device> device = OpenDevice(compiled.device());
  std::vector<std::shared_ptr<char>> memory;
  const auto allocate = [&](int64_t bytes) {
    return Span{memory.emplace_back(device->Allocate(bytes)).get(), bytes};
  };
  Bindings bindings = {.workspace =
                           allocate(static_cast<int64_t>(compiled.artifact().workspace_bytes()))};
  for (int i = 0; i < Count(arrays); ++i) {
    const Span host = {arrays[i].data.data(), std::ssize(arrays[i].data)};
    bindings.params.push_back(signature.parameters(i).scalar() ? host : allocate(host.bytes));
    if (!signature.parameters(i).scalar()) device->Upload(bindings.params[i], host.data);
  }
  device->Load(compiled.artifact())->Run(bindings);

  for (int i = 0; i < Count(arrays); ++i) {
    if (!signature.parameters(i).output()) continue;
    arrays[i].data = device->View(bindings.params[i]);
    const fs::path path = FileFor(flags.out, signature.parameters(i));
    WriteFile(path, PrintNpy(arrays[i]));
    fmt::print("{}\n", path.string());
  }
  return 0;
}

}  // namespace ugtune
