#pragma once

#include <google/protobuf/descriptor.h>
#include <google/protobuf/generated_enum_reflection.h>

#include <string>

namespace ugtune {

// OUTCOME_TIMED_OUT gives "timed_out". A value from a newer API gives "".
template <typename Enum>
std::string LowerName(Enum value) {
  const google::protobuf::EnumDescriptor& type = *google::protobuf::GetEnumDescriptor<Enum>();
  const google::protobuf::EnumValueDescriptor* known = type.FindValueByNumber(value);
  if (known == nullptr) return "";
  // Each enum starts with PREFIX_UNSPECIFIED, as `buf lint` demands.
  std::string name(known->name().substr(type.value(0)->name().rfind('_') + 1));
  for (char& c : name) c = static_cast<char>(std::tolower(c));
  return name;
}

// The reverse. An unknown name gives PREFIX_UNSPECIFIED.
template <typename Enum>
Enum EnumNamed(std::string_view name) {
  const google::protobuf::EnumDescriptor& type = *google::protobuf::GetEnumDescriptor<Enum>();
  for (int i = 0; i < type.value_count(); ++i) {
    if (const auto value = static_cast<Enum>(type.value(i)->number()); LowerName(value) == name)
      return value;
  }
  return {};
}

}  // namespace ugtune
