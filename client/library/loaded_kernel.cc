#include "client/library/loaded_kernel.h"

#include <fmt/core.h>

#include "base/util.h"

namespace ugtune {
namespace {

constexpr uintptr_t kWorkspaceAlignment = 256;

template <typename... Args>
[[noreturn]] void BadArgument(fmt::format_string<Args...> format, Args&&... args) {
  throw std::invalid_argument(fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace

LoadedKernel::LoadedKernel(const v1::Result& result)
    : info_{.name = result.signature().name(),
            .open_ended = result.signature().open_ended(),
            .on_gpu = result.artifact().backend() == v1::BACKEND_CUDA,
            .alignment = result.artifact().alignment(),
            .workspace_bytes = result.artifact().workspace_bytes(),
            .schedule = result.schedule(),
            .tuned = !result.key().empty(),
            .cached = result.cached(),
            .key = result.key(),
            .device = result.device(),
            .time_us = result.timing().median_us(),
            .default_time_us = result.default_timing().median_us()},
      launcher_(LoadLauncher(result.artifact())) {
  for (const v1::Parameter& parameter : result.signature().parameters()) {
    const auto type = static_cast<DType>(parameter.dtype());
    info_.parameters.push_back({parameter.name(),
                                std::string(Name(type)),
                                {parameter.shape().begin(), parameter.shape().end()},
                                parameter.scalar(),
                                parameter.input(),
                                parameter.output(),
                                parameter.partly_written()});
    slots_.push_back({type, SizeOf(type) * Product(info_.parameters.back().shape)});
  }
}

Span LoadedKernel::BufferAt(int i, const ug_tune::Argument& argument) const {
  const std::string& name = info_.parameters[i].name;
  if (argument.real || (argument.address == nullptr && slots_[i].bytes > 0))
    BadArgument("`{}` needs a buffer's address", name);
  const uintptr_t alignment = std::max<uintptr_t>(info_.alignment, SizeOf(slots_[i].type));
  if (slots_[i].bytes > 0 && reinterpret_cast<uintptr_t>(argument.address) % alignment != 0) {
    BadArgument(
        "`{}` must start at a multiple of {} bytes: copy it, or tune with a smaller alignment",
        name, alignment);
  }
  return {static_cast<char*>(argument.address), slots_[i].bytes};
}

Span LoadedKernel::ScalarAt(int i, const ug_tune::Argument& argument, int64_t& storage) const {
  const DType type = slots_[i].type;
  if (IsFloat(type) && argument.real) {
    StoreReal(&storage, 0, type, *argument.real);
  } else if (argument.integer &&
             Interval{*argument.integer, *argument.integer}.Within(LimitsOf(type))) {
    StoreInt(&storage, 0, type, *argument.integer);
  } else {
    BadArgument("`{}` needs {} that fits {}", info_.parameters[i].name,
                IsFloat(type) ? "a number" : "an integer", Name(type));
  }
  return {reinterpret_cast<char*>(&storage), slots_[i].bytes};
}

void LoadedKernel::RefuseOverlaps(const std::vector<Span>& spans) const {
  for (int i = 0; i < Count(spans); ++i) {
    for (int other = 0; info_.parameters[i].output && other < Count(spans); ++other) {
      const Span& a = spans[i];
      const Span& b = spans[other];
      if (other != i && !info_.parameters[other].scalar &&
          std::max(a.data, b.data) < std::min(a.data + a.bytes, b.data + b.bytes)) {
        BadArgument(
            "`{}` overlaps `{}`; to update a buffer in place, name it on both sides of `->`",
            info_.parameters[i].name, info_.parameters[other].name);
      }
    }
  }
}

void LoadedKernel::Launch(std::span<const ug_tune::Argument> arguments,
                          const ug_tune::LaunchOptions& options) const {
  if (arguments.size() != slots_.size())
    BadArgument("`{}` takes {} arguments, and was given {}", info_.name, slots_.size(),
                arguments.size());
  std::vector<int64_t> scalars(slots_.size());
  Bindings bindings = {std::vector<Span>(slots_.size())};
  for (int i = 0; i < Count(slots_); ++i) {
    bindings.params[i] = info_.parameters[i].scalar ? ScalarAt(i, arguments[i], scalars[i])
                                                    : BufferAt(i, arguments[i]);
  }
  RefuseOverlaps(bindings.params);
  if (reinterpret_cast<uintptr_t>(options.workspace) % kWorkspaceAlignment != 0)
    BadArgument("the workspace must start at a multiple of {} bytes", kWorkspaceAlignment);
  if (options.workspace_bytes >= info_.workspace_bytes)
    bindings.workspace.data = static_cast<char*>(options.workspace);
  launcher_->Launch(bindings, options.stream, options.gpu);
}

}  // namespace ugtune
