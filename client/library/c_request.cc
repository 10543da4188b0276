// The requests of ug_tune/c_api.h, and the calls that make functions of them.
#include <fmt/format.h>

#include <charconv>
#include <map>
#include <ranges>
#include <variant>

#include "base/util.h"
#include "client/library/c_calls.h"
#include "ir/expr/dtype.h"
#include "ugtune/v1/kernel.pb.h"

// NOLINTNEXTLINE(readability-identifier-naming): C's name.
struct ug_tune_request {
  ug_tune::Kernel kernel;
  bool is_ssa_json = false;
  ug_tune::Options options;
  ug_tune::Server server;
  std::map<std::string, std::string> sample_bytes;  // The options' samples point into these.
  std::map<std::string, std::string> definitions;
};

namespace ugtune {
namespace {

using OptionField = std::variant<std::string*, uint32_t*, uint64_t*, double*, bool*>;

std::map<std::string_view, OptionField> FieldsOf(ug_tune_request& request) {
  auto& [kernel, is_ssa_json, options, server, sample_bytes, definitions] = request;
  return {{"kernel", &kernel.name},      {"grid", &kernel.grid},
          {"block", &kernel.block},      {"device", &options.device},
          {"budget", &options.budget_s}, {"trials", &options.trials},
          {"seed", &options.seed},       {"force", &options.force},
          {"tf32", &options.tf32},       {"threads", &options.threads},
          {"align", &options.alignment}, {"deterministic", &options.deterministic},
          {"server", &server.address},   {"token", &server.token},
          {"tls-ca", &server.tls_ca},    {"tls-cert", &server.tls_cert},
          {"tls-key", &server.tls_key}};
}

void SetOption(ug_tune_request& request, std::string_view option, std::string_view text) {
  const auto fields = FieldsOf(request);
  if (!fields.contains(option)) {
    Refuse("there is no option `{}`; the options are: {}", option,
           fmt::join(std::views::keys(fields), " "));
  }
  const auto set_text = [&](std::string* field) { *field = text; };
  const auto set_flag = [&](bool* field) {
    if (text != "true" && text != "false") Refuse("`{}` is true or false, not `{}`", option, text);
    *field = text == "true";
  };
  const auto set_number = [&]<typename Number>(Number* field) {
    Number value = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error != std::errc() || end != text.data() + text.size())
      Refuse("`{}` needs a {}number, and cannot be `{}`", option,
             std::is_integral_v<Number> ? "whole " : "", text);
    *field = value;
  };
  std::visit(Overloaded{set_text, set_flag, set_number}, fields.at(option));
}

ug_tune::Kernel KernelOf(const ug_tune_request& request) {
  ug_tune::Kernel kernel = request.kernel;
  if (!request.is_ssa_json) return kernel;
  v1::Kernel message;
  message.mutable_ssa_json()->set_text(kernel.source);
  message.mutable_ssa_json()->set_name(kernel.name);
  kernel.source = message.SerializeAsString();
  return kernel;
}

// `ask` takes a client, a kernel and options.
template <typename Ask>
ug_tune_status AskDaemon(const ug_tune_request* request, ug_tune_function** function,
                         const Ask& ask) {
  return MakeHandle(function, [&] {
    const ug_tune::Kernel kernel =
        KernelOf(*NotNull(request, "request")).Defining(request->definitions);
    return ask(ug_tune::Client(request->server), kernel, request->options);
  });
}

}  // namespace
}  // namespace ugtune

using ugtune::NotNull;
using ugtune::StatusOfDoing;

ug_tune_status ug_tune_request_new(ug_tune_form form, const void* source, size_t bytes,
                                   ug_tune_request** request) {
  return StatusOfDoing([&] {
    using Form = ug_tune::Kernel::Form;
    constexpr std::array kForms = {Form::kNotation, Form::kFile, Form::kProtobuf, Form::kProtobuf};
    *NotNull(request, "request") = nullptr;
    const auto number = static_cast<size_t>(form);
    if (number >= kForms.size()) ugtune::Refuse("there is no form {}", number);
    *request =
        new ug_tune_request{{kForms[number], std::string(ugtune::BytesAt(source, bytes, "source"))},
                            form == UG_TUNE_SSA_JSON};
  });
}

void ug_tune_request_free(ug_tune_request* request) { delete request; }

ug_tune_status ug_tune_request_set(ug_tune_request* request, const char* option,
                                   const char* value) {
  return StatusOfDoing([&] {
    ugtune::SetOption(*NotNull(request, "request"), NotNull(option, "option"),
                      NotNull(value, "value"));
  });
}

ug_tune_status ug_tune_request_set_size(ug_tune_request* request, const char* size, int64_t value) {
  return StatusOfDoing(
      [&] { NotNull(request, "request")->kernel.sizes[NotNull(size, "size")] = value; });
}

ug_tune_status ug_tune_request_set_range(ug_tune_request* request, const char* size, int64_t begin,
                                         int64_t end) {
  return StatusOfDoing(
      [&] { NotNull(request, "request")->kernel.ranges[NotNull(size, "size")] = {begin, end}; });
}

ug_tune_status ug_tune_request_set_strides(ug_tune_request* request, const char* buffer,
                                           const char* strides) {
  return StatusOfDoing([&] {
    NotNull(request, "request")->kernel.strides[NotNull(buffer, "buffer")] =
        NotNull(strides, "strides");
  });
}

ug_tune_status ug_tune_request_define(ug_tune_request* request, const char* name,
                                      const char* value) {
  return StatusOfDoing([&] {
    NotNull(request, "request")->definitions[NotNull(name, "name")] = NotNull(value, "value");
  });
}

ug_tune_status ug_tune_request_set_sample(ug_tune_request* request, const char* input,
                                          const char* dtype, const int64_t* shape, size_t rank,
                                          const void* data, size_t bytes) {
  return StatusOfDoing([&] {
    const std::string name = NotNull(input, "input");
    ug_tune::Sample sample = {NotNull(dtype, "dtype"), ugtune::IntegersAt(shape, rank, "shape")};
    const std::optional<ugtune::DType> type = ugtune::DTypeNamed(sample.dtype);
    if (!type) ugtune::Refuse("the sample of `{}` has the unknown type `{}`", name, sample.dtype);
    const size_t element = ugtune::SizeOf(*type);
    if (bytes % element != 0 ||
        std::cmp_not_equal(bytes / element, ugtune::Product(sample.shape))) {
      ugtune::Refuse("the sample of `{}` has {} bytes, which is not {}[{}]", name, bytes,
                     sample.dtype, fmt::join(sample.shape, ", "));
    }
    const std::string_view given = ugtune::BytesAt(data, bytes, "data");
    sample.data = NotNull(request, "request")->sample_bytes[name].assign(given).data();
    request->options.samples[name] = std::move(sample);
  });
}

ug_tune_status ug_tune_tune(const ug_tune_request* request, ug_tune_function** function) {
  return ugtune::AskDaemon(request, function, [](const auto& client, const auto&... asked) {
    return client.Tune(asked...);
  });
}

ug_tune_status ug_tune_lookup(const ug_tune_request* request, ug_tune_function** function) {
  return ugtune::AskDaemon(request, function, std::mem_fn(&ug_tune::Client::Lookup));
}

ug_tune_status ug_tune_compile(const ug_tune_request* request, bool best,
                               ug_tune_function** function) {
  return ugtune::AskDaemon(request, function, [best](const auto& client, const auto&... asked) {
    return client.Compile(asked..., best ? ug_tune::Schedule::kBest : ug_tune::Schedule::kDefault);
  });
}

ug_tune_status ug_tune_start(const ug_tune_request* request, ug_tune_function** function) {
  return ugtune::AskDaemon(request, function, std::mem_fn(&ug_tune::Client::Start));
}
