#include "client/library/loaded_kernel.h"

#include <fmt/core.h>

#include <utility>

#include "base/util.h"
#include "device/runtime/sizes.h"
#include "ir/kernel/layout.h"

namespace ugtune {
namespace {

constexpr uintptr_t kWorkspaceAlignment = 256;

template <typename... Args>
[[noreturn]] void BadArgument(fmt::format_string<Args...> format, Args&&... args) {
  throw std::invalid_argument(fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace

bool HasStrides(const ug_tune::Argument& argument, const std::vector<Formula>& strides,
                const std::vector<int64_t>& sizes) {
  const bool dense = argument.strides.empty();
  if (argument.shape.empty() || (dense && strides.empty())) return strides.empty();
  if (Contains(argument.shape, 0)) return true;
  int64_t packed = 1;
  for (int dim = Count(argument.shape) - 1; dim >= 0; --dim) {
    if (argument.shape[dim] > 1 && (dense ? packed : argument.strides[dim]) !=
                                       (strides.empty() ? packed : strides[dim].At(sizes)))
      return false;
    packed *= argument.shape[dim];
  }
  return true;
}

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
            .default_time_us = result.default_timing().median_us(),
            .noisy = result.noisy()},
      shapes_(result.signature()),
      result_(result),
      launcher_(LoadLauncher(result.artifact())) {
  const auto text = [&](const Formula& formula) { return formula.Text(shapes_.sizes()); };
  for (const Param& param : shapes_.params()) {
    const v1::Parameter& message = result.signature().parameters(Count(info_.parameters));
    ug_tune::Parameter& parameter = info_.parameters.emplace_back(
        ug_tune::Parameter{param.name, std::string(Name(param.type)), param.shape, param.scalar,
                           param.input, param.output, message.partly_written()});
    for (int dim = 0; dim < Count(param.shape); ++dim)
      parameter.lengths.push_back(text(param.Length(dim)));
    parameter.strides = Map(param.strides, text);
  }
  for (const v1::Size& size : result.signature().sizes()) {
    info_.sizes.push_back({size.name(),
                           {size.range().least(), size.range().most() + 1},
                           size.typical(),
                           size.parameter(),
                           size.dimension()});
  }
}

int64_t LoadedKernel::WorkspaceAt(const std::vector<int64_t>& sizes) const {
  return WorkspaceBytes(result_.artifact(), sizes);
}

std::vector<int64_t> LoadedKernel::SizesOf(Arguments arguments) const {
  if (arguments.size() != info_.parameters.size())
    BadArgument("`{}` takes {} arguments, and was given {}", info_.name, info_.parameters.size(),
                arguments.size());
  for (int i = 0; i < Count(arguments); ++i) {
    const ug_tune::Argument& argument = arguments[i];
    if (argument.strides.empty()) continue;
    const std::string& name = info_.parameters[i].name;
    if (info_.open_ended)
      BadArgument("`{}` must be contiguous: ug's languages take flat buffers", name);
    if (argument.strides.size() != argument.shape.size())
      BadArgument("`{}` has {} dimensions and {} strides", name, argument.shape.size(),
                  argument.strides.size());
  }
  return shapes_.SizesOf(
      [&](int i) { return arguments[i].shape.empty() ? nullptr : &arguments[i].shape; });
}

bool LoadedKernel::HasStridesOf(Arguments arguments, const std::vector<int64_t>& sizes) const {
  for (int i = 0; i < Count(arguments); ++i) {
    if (!HasStrides(arguments[i], shapes_.params()[i].strides, sizes)) return false;
  }
  return true;
}

bool LoadedKernel::IsAligned(Arguments arguments) const {
  for (int i = 0; info_.alignment > 1 && i < Count(arguments); ++i) {
    const auto address = reinterpret_cast<uintptr_t>(arguments[i].address);
    // No code takes a buffer that starts inside an element, and the launch says so.
    if (address % info_.alignment != 0 && address % SizeOf(shapes_.params()[i].type) == 0)
      return false;
  }
  return true;
}

Span LoadedKernel::BufferAt(int i, const ug_tune::Argument& argument,
                            const std::vector<int64_t>& sizes) const {
  const Param& param = shapes_.params()[i];
  const int element = SizeOf(param.type);
  int64_t bytes = shapes_.BytesAt(i, sizes);
  if (bytes > 0 && !param.strides.empty())
    bytes = (LayoutOf(param, sizes).Span().max + 1) * element;
  if (argument.real || (argument.address == nullptr && bytes > 0))
    BadArgument("`{}` needs a buffer's address", param.name);
  const uintptr_t alignment = std::max<uintptr_t>(info_.alignment, element);
  if (bytes > 0 && reinterpret_cast<uintptr_t>(argument.address) % alignment != 0) {
    // What is written into a copy of an output is lost.
    BadArgument("`{}` must start at a multiple of {} bytes: {}, or tune with a smaller alignment",
                param.name, alignment, param.output ? "allocate it so" : "copy it");
  }
  return {static_cast<char*>(argument.address), bytes};
}

Span LoadedKernel::ScalarAt(int i, const ug_tune::Argument& argument, int64_t& storage) const {
  const DType type = shapes_.params()[i].type;
  if (IsFloat(type) && argument.real) {
    StoreReal(&storage, 0, type, *argument.real);
  } else if (argument.integer &&
             Interval{*argument.integer, *argument.integer}.Within(LimitsOf(type))) {
    StoreInt(&storage, 0, type, *argument.integer);
  } else {
    BadArgument("`{}` needs {} that fits {}", info_.parameters[i].name,
                IsFloat(type) ? "a number" : "an integer", Name(type));
  }
  return {reinterpret_cast<char*>(&storage), SizeOf(type)};
}

// The addresses of all its bytes.
Strided LoadedKernel::BytesOf(int i, const Bindings& bindings) const {
  const int element = SizeOf(shapes_.params()[i].type);
  Strided bytes = LayoutOf(shapes_.params()[i], bindings.sizes);
  for (int64_t& stride : bytes.strides) stride *= element;
  bytes.extents.push_back(element);
  bytes.strides.push_back(1);
  bytes.offset = reinterpret_cast<intptr_t>(bindings.params[i].data);
  return bytes;
}

void LoadedKernel::RefuseOverlaps(const Bindings& bindings) const {
  const std::vector<Param>& params = shapes_.params();
  // A span starts at the first element, and so leaves out what a negative stride reaches.
  const auto start = [&](int i) {
    char* lowest = bindings.params[i].data;
    for (int dim = 0; dim < Count(params[i].strides) && bindings.params[i].bytes > 0; ++dim) {
      if (const int64_t stride = params[i].strides[dim].At(bindings.sizes); stride < 0)
        lowest += stride * (params[i].Length(dim).At(bindings.sizes) - 1) * SizeOf(params[i].type);
    }
    return lowest;
  };
  const auto end = [&](int i) { return bindings.params[i].data + bindings.params[i].bytes; };
  for (int i = 0; i < Count(params); ++i) {
    for (int other = 0; params[i].output && other < Count(params); ++other) {
      if (other == i || params[other].scalar ||
          std::max(start(i), start(other)) >= std::min(end(i), end(other)) ||
          BytesOf(i, bindings).DisjointFrom(BytesOf(other, bindings)))
        continue;
      const bool dense = params[i].strides.empty() && params[other].strides.empty();
      BadArgument("`{}` {} `{}`; to update a buffer in place, name it on both sides of `->`",
                  params[i].name, dense ? "overlaps" : "may overlap", params[other].name);
    }
  }
}

void LoadedKernel::Launch(Arguments arguments, std::vector<int64_t> sizes,
                          const ug_tune::LaunchOptions& options) const {
  std::vector<int64_t> scalars(arguments.size());
  Bindings bindings = {.params = std::vector<Span>(arguments.size()), .sizes = std::move(sizes)};
  for (int i = 0; i < Count(arguments); ++i) {
    bindings.params[i] = info_.parameters[i].scalar ? ScalarAt(i, arguments[i], scalars[i])
                                                    : BufferAt(i, arguments[i], bindings.sizes);
  }
  RefuseOverlaps(bindings);
  if (reinterpret_cast<uintptr_t>(options.workspace) % kWorkspaceAlignment != 0)
    BadArgument("the workspace must start at a multiple of {} bytes", kWorkspaceAlignment);
  if (options.workspace != nullptr &&
      std::cmp_greater_equal(options.workspace_bytes, WorkspaceAt(bindings.sizes)))
    bindings.workspace.data = static_cast<char*>(options.workspace);
  launcher_->Launch(bindings, options.stream, options.gpu);
}

}  // namespace ugtune
