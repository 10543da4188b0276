#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/error.h"
#include "ug_tune/c_api.h"
#include "ug_tune/ug_tune.h"

// What the files behind ug_tune/c_api.h share.
namespace ugtune {

// Gives `status`, and keeps the message for ug_tune_error.
ug_tune_status Reported(ug_tune_status status, const char* message) noexcept;
// Of the exception that is being handled.
ug_tune_status ReportedException() noexcept;

template <typename T>
T* NotNull(T* pointer, std::string_view name) {
  if (pointer == nullptr) Refuse("`{}` is NULL", name);
  return pointer;
}

template <typename T>
std::span<const T> ItemsAt(const T* first, size_t count, std::string_view name) {
  return {count == 0 ? first : NotNull(first, name), count};
}

inline std::vector<int64_t> IntegersAt(const int64_t* first, size_t count, std::string_view name) {
  const std::span items = ItemsAt(first, count, name);
  return {items.begin(), items.end()};
}

inline std::string_view BytesAt(const void* first, size_t count, std::string_view name) {
  return {ItemsAt(static_cast<const char*>(first), count, name).data(), count};
}

ug_tune_function* NewHandle(const ug_tune::Function& function);

// Leaves a new handle in `*result`, or else NULL.
template <typename Make>
ug_tune_status MakeHandle(ug_tune_function** result, const Make& make) noexcept try {
  *NotNull(result, "function") = nullptr;
  const std::optional<ug_tune::Function> function = make();
  if (!function) return Reported(UG_TUNE_MISSING, "the cache has no winner for this kernel");
  *result = NewHandle(*function);
  return UG_TUNE_OK;
} catch (...) {
  return ReportedException();
}

template <typename Action>
ug_tune_status StatusOfDoing(const Action& action) noexcept try {
  action();
  return UG_TUNE_OK;
} catch (...) {
  return ReportedException();
}

}  // namespace ugtune
