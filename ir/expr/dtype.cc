#include "ir/expr/dtype.h"

#include <Eigen/Core>
#include <array>
#include <bit>
#include <cfloat>
#include <cmath>
#include <cstring>

namespace ugtune {
namespace {

struct TypeTraits {
  std::string_view name;
  int size;
  bool is_float;
  Interval limits;
  double largest = 0;
};

constexpr int kTypeCount = 11;

const TypeTraits& TraitsOf(DType type) {
  // By their numbers, from 1.
  static constexpr std::array<TypeTraits, kTypeCount> kTable = {{
      {"f32", 4, true, {}, FLT_MAX},
      {"i32", 4, false, {INT32_MIN, INT32_MAX}},
      {"f16", 2, true, {}, 65504},
      {"bf16", 2, true, {}, 0x1.fep127},
      {"f64", 8, true, {}, DBL_MAX},
      {"i8", 1, false, {INT8_MIN, INT8_MAX}},
      {"u8", 1, false, {0, UINT8_MAX}},
      {"u32", 4, false, {0, UINT32_MAX}},
      {"i64", 8, false, {}},
      {"bool", 1, false, {0, 1}},
      {"i16", 2, false, {INT16_MIN, INT16_MAX}},
  }};
  return kTable[static_cast<int>(type) - 1];
}

template <typename T>
T Get(const void* array, int64_t index) {
  T value;
  std::memcpy(static_cast<void*>(&value), static_cast<const T*>(array) + index, sizeof(T));
  return value;
}

template <typename T>
void Put(void* array, int64_t index, T value) {
  std::memcpy(static_cast<char*>(array) + index * sizeof(T), &value, sizeof(T));
}

// Of the two floats around `value`, the one whose last bit is set. It rounds on to 16 bits as
// `value` itself would, where the nearest could be a tie.
float RoundToOdd(double value) {
  const auto nearest = static_cast<float>(value);
  if (nearest == value || std::isnan(value)) return nearest;
  const uint32_t too_far = std::fabs(nearest) > std::fabs(value) ? 1 : 0;
  return std::bit_cast<float>((std::bit_cast<uint32_t>(nearest) - too_far) | 1);
}

}  // namespace

std::string_view Name(DType type) { return TraitsOf(type).name; }

std::optional<DType> DTypeNamed(std::string_view name) {
  for (int number = 1; number <= kTypeCount; ++number) {
    if (Name(static_cast<DType>(number)) == name) return static_cast<DType>(number);
  }
  return std::nullopt;
}

int SizeOf(DType type) { return TraitsOf(type).size; }
bool IsFloat(DType type) { return TraitsOf(type).is_float; }
bool IsNarrowFloat(DType type) { return IsFloat(type) && SizeOf(type) == 2; }
bool IsInteger(DType type) { return !IsFloat(type) && type != DType::kBool; }
bool IsSigned(DType type) { return IsInteger(type) && LimitsOf(type).min < 0; }
Interval LimitsOf(DType type) { return TraitsOf(type).limits; }
double SmallestNormal(DType type) { return type == DType::kF64 ? DBL_MIN : FLT_MIN; }

double LargestFinite(DType type) { return TraitsOf(type).largest; }

DType ComputeType(DType type) {
  if (type == DType::kBool || SizeOf(type) >= 4) return type;
  return IsFloat(type) ? DType::kF32 : DType::kI32;
}

int64_t Wrap(int64_t value, DType type) {
  if (type == DType::kBool) return value != 0 ? 1 : 0;
  const int unused = 64 - 8 * SizeOf(type);
  const uint64_t high = static_cast<uint64_t>(value) << unused;
  return IsSigned(type) ? static_cast<int64_t>(high) >> unused
                        : static_cast<int64_t>(high >> unused);
}

int64_t Saturate(double value, DType type) {
  const Interval limits = LimitsOf(type);
  if (std::isnan(value)) return 0;
  if (value <= static_cast<double>(limits.min)) return limits.min;
  if (value >= static_cast<double>(limits.max)) return limits.max;
  return static_cast<int64_t>(value);
}

double RoundTo(double value, DType type) {
  double storage = 0;
  StoreReal(&storage, 0, type, value);
  return LoadReal(&storage, 0, type);
}

double LoadReal(const void* array, int64_t index, DType type) {
  if (type == DType::kF32) return Get<float>(array, index);
  if (type == DType::kF64) return Get<double>(array, index);
  return type == DType::kF16 ? static_cast<float>(Get<Eigen::half>(array, index))
                             : static_cast<float>(Get<Eigen::bfloat16>(array, index));
}

int64_t LoadInt(const void* array, int64_t index, DType type) {
  if (SizeOf(type) == 8) return Get<int64_t>(array, index);
  if (SizeOf(type) == 2) return Get<int16_t>(array, index);
  return Wrap(SizeOf(type) == 4 ? Get<uint32_t>(array, index) : Get<uint8_t>(array, index), type);
}

void StoreReal(void* array, int64_t index, DType type, double value) {
  if (type == DType::kF32) {
    Put(array, index, static_cast<float>(value));
  } else if (type == DType::kF64) {
    Put(array, index, value);
  } else if (type == DType::kF16) {
    Put(array, index, Eigen::half(RoundToOdd(value)));
  } else {
    Put(array, index, Eigen::bfloat16(RoundToOdd(value)));
  }
}

void StoreInt(void* array, int64_t index, DType type, int64_t value) {
  if (SizeOf(type) == 8) {
    Put(array, index, value);
  } else if (SizeOf(type) == 4) {
    Put(array, index, static_cast<uint32_t>(value));
  } else if (SizeOf(type) == 2) {
    Put(array, index, static_cast<uint16_t>(value));
  } else {
    Put(array, index, static_cast<uint8_t>(value));
  }
}

}  // namespace ugtune
