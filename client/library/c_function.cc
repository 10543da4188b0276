// The functions and errors of ug_tune/c_api.h.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <map>

#include "base/fork.h"
#include "base/util.h"
#include "client/library/c_calls.h"

namespace ugtune {

// An Info as C sees it. It points into that, and into itself.
class CDescription {
 public:
  CDescription(const ug_tune::Info& info, std::string fingerprint)
      : fingerprint_(std::move(fingerprint)) {
    for (const ug_tune::Parameter& p : info.parameters) {
      parameters_.push_back({p.name.c_str(), p.dtype.c_str(), p.shape.size(), p.shape.data(),
                             p.scalar, p.input, p.output, p.partly_written, p.constant});
    }
    for (const ug_tune::Size& s : info.sizes) {
      sizes_.push_back(
          {s.name.c_str(), s.range.begin, s.range.end, s.typical, s.parameter, s.dimension});
    }
    const auto address = [](const auto& item) { return &item; };
    each_parameter_ = Map(parameters_, address);
    each_size_ = Map(sizes_, address);
    info_ = {.name = info.name.c_str(),
             .fingerprint = fingerprint_.c_str(),
             .schedule = info.schedule.c_str(),
             .parameter_count = parameters_.size(),
             .parameters = each_parameter_.data(),
             .size_count = sizes_.size(),
             .sizes = each_size_.data(),
             .workspace_bytes = info.workspace_bytes,
             .alignment = info.alignment,
             .open_ended = info.open_ended,
             .on_gpu = info.on_gpu,
             .tuned = info.tuned,
             .cached = info.cached,
             .noisy = info.noisy,
             .key = info.key.c_str(),
             .device = info.device.c_str(),
             .time_us = info.time_us,
             .default_time_us = info.default_time_us};
  }
  CDescription(const CDescription&) = delete;
  CDescription& operator=(const CDescription&) = delete;

  const ug_tune_info& info() const { return info_; }

 private:
  std::string fingerprint_;
  std::vector<ug_tune_parameter> parameters_;
  std::vector<ug_tune_size> sizes_;
  std::vector<const ug_tune_parameter*> each_parameter_;
  std::vector<const ug_tune_size*> each_size_;
  ug_tune_info info_;
};

namespace {

ug_tune::Argument ArgumentFromC(const ug_tune_argument& given) {
  switch (given.kind) {
    case UG_TUNE_INTEGER: return given.integer;
    case UG_TUNE_REAL: return given.real;
    case UG_TUNE_BUFFER:
      return {given.address, IntegersAt(given.shape, given.rank, "shape"),
              IntegersAt(given.strides, given.strides == nullptr ? 0 : given.rank, "strides")};
  }
  Refuse("there is no kind of argument {}", static_cast<int>(given.kind));
}

// An array, so that a failure to allocate can be reported too.
thread_local std::array<char, 4096> latest_c_error;

}  // namespace
}  // namespace ugtune

// NOLINTNEXTLINE(readability-identifier-naming): C's name.
struct ug_tune_function {
  const ug_tune::Function function;
  bool is_bound = false;
  // A search in the background brings a second one. NoForks guards them.
  mutable std::map<const ug_tune::Info*, ugtune::CDescription> descriptions;
};

namespace ugtune {
namespace {

const ug_tune::Function& FunctionAt(const ug_tune_function* handle) {
  return NotNull(handle, "function")->function;
}

}  // namespace

ug_tune_status Reported(ug_tune_status status, const char* message) noexcept {
  std::snprintf(latest_c_error.data(), latest_c_error.size(), "%s", message);
  return status;
}

ug_tune_status ReportedException() noexcept try { throw; } catch (const Error& error) {
  const bool bad_input = error.code() == ErrorCode::kInvalidInput;
  return Reported(bad_input ? UG_TUNE_BAD_INPUT : UG_TUNE_FAILED, error.what());
} catch (const std::invalid_argument& error) {
  return Reported(UG_TUNE_BAD_INPUT, error.what());
} catch (const std::exception& error) {
  return Reported(UG_TUNE_FAILED, error.what());
}

ug_tune_function* NewHandle(const ug_tune::Function& function) {
  return new ug_tune_function{function};
}

}  // namespace ugtune

using ugtune::FunctionAt;
using ugtune::MakeHandle;
using ugtune::NotNull;
using ugtune::StatusOfDoing;

const char* ug_tune_error() { return ugtune::latest_c_error.data(); }

const char* ug_tune_version() { return UG_TUNE_VERSION; }

ug_tune_status ug_tune_wait(const ug_tune_function* function, double seconds) {
  bool over = true;
  const ug_tune_status status = StatusOfDoing([&] {
    if (std::isnan(seconds)) ugtune::Refuse("`seconds` is not a number");
    // A longer time overflows the clock.
    over = FunctionAt(function).Wait(std::clamp(seconds, 0.0, 1e9));
  });
  return over ? status : ugtune::Reported(UG_TUNE_PENDING, "the search goes on");
}

ug_tune_status ug_tune_function_copy(const ug_tune_function* function, ug_tune_function** copy) {
  const ug_tune_status status = MakeHandle(copy, [&] { return FunctionAt(function); });
  if (status == UG_TUNE_OK) (*copy)->is_bound = function->is_bound;
  return status;
}

void ug_tune_function_free(ug_tune_function* function) { delete function; }

ug_tune_status ug_tune_save(const ug_tune_function* function, const char* path) {
  return StatusOfDoing([&] { FunctionAt(function).Save(NotNull(path, "path")); });
}

ug_tune_status ug_tune_load(const char* path, ug_tune_function** function) {
  return MakeHandle(function, [&] { return ug_tune::Function::Load(NotNull(path, "path")); });
}

ug_tune_status ug_tune_serialize(const ug_tune_function* function, void** data, size_t* bytes) {
  return StatusOfDoing([&] {
    *NotNull(data, "data") = nullptr;
    const std::string saved = FunctionAt(function).Serialize();
    *NotNull(bytes, "bytes") = saved.size();
    *data = std::malloc(saved.size());
    if (*data == nullptr) throw std::bad_alloc();
    std::ranges::copy(saved, static_cast<char*>(*data));
  });
}

ug_tune_status ug_tune_deserialize(const void* data, size_t bytes, ug_tune_function** function) {
  return MakeHandle(function, [&] {
    return ug_tune::Function::Deserialize(ugtune::BytesAt(data, bytes, "data"));
  });
}

ug_tune_status ug_tune_describe(const ug_tune_function* function, const ug_tune_info** info) {
  return StatusOfDoing([&] {
    const ug_tune::Info& now = FunctionAt(function).info();
    std::string fingerprint = function->is_bound ? "" : function->function.Fingerprint();
    const ugtune::NoForks lock;
    function->descriptions.try_emplace(&now, now, std::move(fingerprint));
    *NotNull(info, "info") = &function->descriptions.at(&now).info();
  });
}

ug_tune_status ug_tune_shape_at(const ug_tune_function* function, size_t parameter,
                                const int64_t* sizes, size_t size_count, int64_t* shape) {
  return StatusOfDoing([&] {
    const std::vector<int64_t> lengths =
        FunctionAt(function).ShapeAt(parameter, ugtune::IntegersAt(sizes, size_count, "sizes"));
    if (!lengths.empty()) std::ranges::copy(lengths, NotNull(shape, "shape"));
  });
}

ug_tune_status ug_tune_workspace_bytes_at(const ug_tune_function* function, const int64_t* sizes,
                                          size_t size_count, uint64_t* bytes) {
  return StatusOfDoing([&] {
    *NotNull(bytes, "bytes") =
        FunctionAt(function).WorkspaceBytesAt(ugtune::IntegersAt(sizes, size_count, "sizes"));
  });
}

ug_tune_status ug_tune_launch(const ug_tune_function* function, const ug_tune_argument* arguments,
                              size_t count, const ug_tune_launch_options* options) {
  return StatusOfDoing([&] {
    const std::vector<ug_tune::Argument> given =
        ugtune::Map(ugtune::ItemsAt(arguments, count, "arguments"), ugtune::ArgumentFromC);
    ug_tune::LaunchOptions chosen;
    if (options != nullptr)
      chosen = {options->stream, options->gpu, options->workspace, options->workspace_bytes};
    FunctionAt(function).Launch(given.data(), given.size(), chosen);
  });
}

ug_tune_status ug_tune_bind(const ug_tune_function* function, const char* const* names,
                            const ug_tune_argument* arguments, size_t count,
                            ug_tune_function** bound) {
  const ug_tune_status status = MakeHandle(bound, [&] {
    std::map<std::string, ug_tune::Argument> named;
    for (size_t i = 0; i < count; ++i) {
      const char* name = NotNull(NotNull(names, "names")[i], "a name");
      if (!named.emplace(name, ugtune::ArgumentFromC(NotNull(arguments, "arguments")[i])).second)
        ugtune::Refuse("`{}` is bound twice", name);
    }
    return FunctionAt(function).Bind(named);
  });
  if (status == UG_TUNE_OK) (*bound)->is_bound = true;
  return status;
}
