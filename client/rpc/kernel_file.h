#pragma once

#include <optional>
#include <string>

#include "ugtune/v1/kernel.pb.h"

namespace ugtune {

// The API's strings must be UTF-8, and gRPC would not say where one is not.
// Without `most_bytes`, it may be as large as a kernel's text.
std::string ReadText(const std::string& path, std::optional<size_t> most_bytes = std::nullopt);
// Its name tells its language.
v1::Kernel ReadKernelFile(const std::string& path);
// 0 leaves either as it is. False if the kernel's language has no launch shape.
bool SetLaunch(uint32_t grid, uint32_t block, const std::string& path, v1::Kernel& kernel);
// From `begin` to `end` - 1.
void SetSizeRange(const std::string& name, int64_t begin, int64_t end, v1::Notation& notation);

}  // namespace ugtune
