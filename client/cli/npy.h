#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ugtune/v1/kernel.pb.h"

namespace ugtune {

// A NumPy array, row-major and little-endian.
struct NpyArray {
  std::string type;  // NumPy's code without its byte order, such as "f4".
  std::vector<int64_t> shape;
  std::string data;
};

// The code under which a type is stored. NumPy has no bf16, so that is "u2".
std::string NpyType(v1::DType type);
// Such as "float32".
std::string NpyTypeName(const std::string& type);
int NpyElementSize(const std::string& type);

// Takes either byte order and either layout. `name` is for error messages.
NpyArray ParseNpy(std::string_view bytes, const std::string& name);
std::string PrintNpy(const NpyArray& array);

std::string NpyPathFor(const std::string& folder, const v1::Parameter& parameter);
// Nothing if there is no such file. Refuses one of another type.
std::optional<NpyArray> ReadNpyFor(const std::string& folder, const v1::Parameter& parameter);

}  // namespace ugtune
