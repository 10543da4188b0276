#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string>
#include <utility>

namespace ugtune {

// Whose fault a failure is. The server maps these to gRPC codes, the CLI to exit statuses.
enum class ErrorCode {
  kInvalidInput,  // The caller's kernel, schedule, file or flag.
  kNotFound,
  kMissingTool,  // No compiler, no GPU: the message says what to install or pass.
  kOutOfMemory,
  kExhausted,  // The disk or the queue is full.
  kCancelled,
  kUnauthenticated,
  kDenied,
  kUnavailable,  // The daemon is stopping, or gone.
  kDamaged,      // The cache is.
  kInternal,
};

class Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}
  ErrorCode code() const { return code_; }

 private:
  ErrorCode code_;
};

// 2 for bad usage or input, and 1 for any other failure.
inline int ExitStatusOf(const std::exception& failure) {
  const auto* error = dynamic_cast<const Error*>(&failure);
  return error != nullptr && error->code() == ErrorCode::kInvalidInput ? 2 : 1;
}

template <typename... Args>
[[noreturn]] void Fail(ErrorCode code, fmt::format_string<Args...> format, Args&&... args) {
  throw Error(code, fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
[[noreturn]] void Refuse(fmt::format_string<Args...> format, Args&&... args) {
  Fail(ErrorCode::kInvalidInput, format, std::forward<Args>(args)...);
}

template <typename... Args>
[[noreturn]] void Broken(fmt::format_string<Args...> format, Args&&... args) {
  Fail(ErrorCode::kInternal, format, std::forward<Args>(args)...);
}

}  // namespace ugtune
