#pragma once

#include <grpcpp/support/status.h>

#include <array>

#include "base/error.h"

// How an Error crosses gRPC.
namespace ugtune {

constexpr std::array<std::pair<ErrorCode, grpc::StatusCode>, 10> kStatusCodes = {{
    {ErrorCode::kInvalidInput, grpc::INVALID_ARGUMENT},
    {ErrorCode::kNotFound, grpc::NOT_FOUND},
    {ErrorCode::kMissingTool, grpc::FAILED_PRECONDITION},
    {ErrorCode::kExhausted, grpc::RESOURCE_EXHAUSTED},
    {ErrorCode::kOutOfMemory, grpc::RESOURCE_EXHAUSTED},
    {ErrorCode::kCancelled, grpc::CANCELLED},
    {ErrorCode::kUnauthenticated, grpc::UNAUTHENTICATED},
    {ErrorCode::kDenied, grpc::PERMISSION_DENIED},
    {ErrorCode::kUnavailable, grpc::UNAVAILABLE},
    {ErrorCode::kDamaged, grpc::DATA_LOSS},
}};

inline grpc::StatusCode StatusOf(ErrorCode code) {
  for (const auto& [ours, theirs] : kStatusCodes) {
    if (ours == code) return theirs;
  }
  return grpc::INTERNAL;
}

inline ErrorCode ErrorCodeOf(grpc::StatusCode code) {
  for (const auto& [ours, theirs] : kStatusCodes) {
    if (theirs == code) return ours;
  }
  return ErrorCode::kInternal;
}

}  // namespace ugtune
