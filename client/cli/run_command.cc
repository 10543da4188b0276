// `run`: runs a kernel's artifact on .npy files, in a worker on this machine.
#include <fmt/format.h>

#include <cmath>

#include "base/error.h"
#include "base/files.h"
#include "base/util.h"
#include "client/cli/npy.h"
#include "client/cli/requests.h"
#include "client/rpc/saved_kernel.h"
#include "device/worker/worker.h"
#include "ir/message/shapes.h"

namespace ugtune {
namespace {

namespace fs = std::filesystem;

// Gives the run-time sizes. An output with no file starts as zeros.
std::vector<int64_t> ReadArguments(const std::string& folder, const v1::Signature& signature,
                                   std::vector<NpyArray>& arrays) {
  const auto path = [&](const v1::Parameter& parameter) { return NpyPathFor(folder, parameter); };
  const Shapes shapes(signature, Map(signature.parameters(), path));
  std::vector<std::optional<NpyArray>> files;
  for (const v1::Parameter& parameter : signature.parameters()) {
    if (!parameter.strides().empty())
      Refuse("`{}` has strides, and `run` reads dense arrays", parameter.name());
    // In ug's languages, an output is also an input where some of its elements keep their values.
    const bool optional =
        !parameter.input() ||
        (signature.open_ended() && (parameter.output() || Contains(parameter.shape(), 0)));
    if (!files.emplace_back(ReadNpyFor(folder, parameter)) && !optional)
      Refuse("{}: no such file, and `{}` is an input", path(parameter), parameter.name());
  }
  std::vector<int64_t> sizes =
      shapes.SizesOf([&](int i) { return files[i] ? &files[i]->shape : nullptr; });
  for (int i = 0; i < Count(files); ++i) {
    arrays.push_back(files[i] ? std::move(*files[i])
                              : NpyArray{NpyType(signature.parameters(i).dtype()),
                                         shapes.ShapeAt(i, sizes),
                                         std::string(shapes.BytesAt(i, sizes), '\0')});
  }
  return sizes;
}

// Its device is empty, for the worker to choose, unless the flags name one.
v1::CompileResponse ReadSaved(const Flags& flags) {
  const std::string& path = flags.files[0];
  const v1::Result saved = ParseSavedKernel(ReadFile(path), path).result();
  if (!flags.sizes.empty() || !flags.kernels.empty() || flags.schedule != "best" ||
      !flags.target.empty())
    Refuse("{} is built already, so it takes no -D, -k, --schedule or --target", path);
  const bool any = flags.device == "auto" || flags.device == "cuda";
  const bool on_gpu = saved.artifact().backend() == v1::BACKEND_CUDA;
  if (flags.device != "auto" && !flags.device.starts_with(on_gpu ? "cuda" : "cpu"))
    Refuse("--device {}: {} holds code for {}", flags.device, path, saved.artifact().target());
  v1::CompileResponse built;
  *built.mutable_signature() = saved.signature();
  *built.mutable_artifact() = saved.artifact();
  if (!any) built.set_device(flags.device);
  return built;
}

}  // namespace

int RunCommand(const Flags& flags) {
  v1::CompileResponse compiled;
  std::optional<Connection> daemon;
  v1::CompileRequest request;
  if (IsSavedKernel(flags.files[0])) {
    compiled = ReadSaved(flags);
  } else {
    const ChosenKernel chosen = OnlyKernel(daemon.emplace(flags.endpoint), flags);
    *compiled.mutable_signature() = chosen.signature;
    *request.mutable_build() = BuildFrom(flags, chosen);
  }
  const v1::Signature signature = compiled.signature();
  if (!fs::is_directory(flags.in)) Refuse("--in {}: no such folder", flags.in);
  std::vector<NpyArray> arrays;
  const std::vector<int64_t> sizes = ReadArguments(flags.in, signature, arrays);
  if (daemon) compiled = daemon->Compile(request);
  CreateFolder(flags.out);
  if (daemon && flags.device == "auto")
    fmt::print(stderr, "running {} on {}\n", signature.name(), compiled.device());

  const TempFolder folder;
  worker::Request task;
  worker::Request::Run& run = *task.mutable_run();
  run.set_device(compiled.device());
  *run.mutable_artifact() = compiled.artifact();
  *run.mutable_signature() = signature;
  run.mutable_sizes()->Add(sizes.begin(), sizes.end());
  for (NpyArray& array : arrays) {
    run.add_files(folder.path() / std::to_string(run.files_size()));
    WriteFile(*run.files().rbegin(), std::exchange(array.data, {}));
  }
  if (const worker::Reply reply = Worker().Call(task, INFINITY); !reply.wrong().empty())
    Broken("{}", reply.wrong());

  for (int i = 0; i < Count(arrays); ++i) {
    if (!signature.parameters(i).output()) continue;
    arrays[i].data = ReadFile(run.files(i));
    const std::string path = NpyPathFor(flags.out, signature.parameters(i));
    WriteFile(path, PrintNpy(arrays[i]));
    fmt::print("{}\n", path);
  }
  return 0;
}

}  // namespace ugtune
