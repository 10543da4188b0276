#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string_view>

namespace ugtune {

// Numbered as in the API's DType, and in cache keys.
// clang-format off
enum class DType {
  kF32 = 1, kI32 = 2, kF16 = 3, kBF16 = 4, kF64 = 5, kI8 = 6, kU8 = 7, kU32 = 8, kI64 = 9,
  kBool = 10, kI16 = 11
};
// clang-format on

// A closed range of integers.
struct Interval {
  int64_t min = INT64_MIN;
  int64_t max = INT64_MAX;

  bool Within(const Interval& outer) const { return min >= outer.min && max <= outer.max; }
  bool operator==(const Interval&) const = default;
};

inline Interval Hull(const Interval& a, const Interval& b) {
  return {std::min(a.min, b.min), std::max(a.max, b.max)};
}

std::string_view Name(DType type);
std::optional<DType> DTypeNamed(std::string_view name);
int SizeOf(DType type);
bool IsFloat(DType type);
bool IsNarrowFloat(DType type);  // f16 or bf16.
bool IsInteger(DType type);      // A bool is neither.
bool IsSigned(DType type);
Interval LimitsOf(DType type);  // For a float, everything.

// The type in which values of a storage type are computed: f32 or i32, for fewer bits.
DType ComputeType(DType type);

// The type in which values are held in a buffer: a bool is a byte.
inline DType StorageType(DType type) { return type == DType::kBool ? DType::kU8 : type; }

int64_t Wrap(int64_t value, DType type);
// Truncates and saturates; NaN gives 0.
int64_t Saturate(double value, DType type);
// To the nearest value of a float type, ties to even.
double RoundTo(double value, DType type);
double SmallestNormal(DType type);  // Of the type in which it is computed.
double LargestFinite(DType type);

// Element `index` of an array of `type`. The Real forms take floats, the Int forms the rest.
double LoadReal(const void* array, int64_t index, DType type);
int64_t LoadInt(const void* array, int64_t index, DType type);
void StoreReal(void* array, int64_t index, DType type, double value);
void StoreInt(void* array, int64_t index, DType type, int64_t value);

}  // namespace ugtune
