#include "ir/message/samples.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <string>

#include "base/error.h"
#include "base/util.h"
#include "ir/expr/dtype.h"
#include "ir/message/shapes.h"

namespace ugtune {
namespace {

int InputNamed(const v1::Signature& signature, const std::string& name) {
  std::vector<std::string> inputs;
  for (int i = 0; i < signature.parameters_size(); ++i) {
    if (!signature.parameters(i).input()) continue;
    if (signature.parameters(i).name() == name) return i;
    inputs.push_back(signature.parameters(i).name());
  }
  Refuse("there is a sample of `{}`, and the inputs of `{}` are: {}", name, signature.name(),
         fmt::join(inputs, " "));
}

// Callers' languages have their own types for a bare number.
void ConvertNumber(v1::Sample& sample, DType to) {
  const auto from = static_cast<DType>(sample.dtype());
  std::string data(SizeOf(to), '\0');
  if (IsFloat(from)) {
    if (!IsFloat(to)) return;
    StoreReal(data.data(), 0, to, LoadReal(sample.data().data(), 0, from));
  } else if (const int64_t value = LoadInt(sample.data().data(), 0, from); IsFloat(to)) {
    StoreReal(data.data(), 0, to, static_cast<double>(value));
  } else if (Interval{value, value}.Within(LimitsOf(to))) {
    StoreInt(data.data(), 0, to, value);
  } else {
    Refuse("the sample of `{}` is {}, which does not fit {}", sample.name(), value, Name(to));
  }
  sample.set_data(data);
  sample.set_dtype(static_cast<v1::DType>(to));
}

void CheckElements(v1::Sample& sample, DType wanted) {
  if (sample.dtype() == v1::DTYPE_UNSPECIFIED || !v1::DType_IsValid(sample.dtype()))
    Refuse("the sample of `{}` needs a `dtype`", sample.name());
  const int element = SizeOf(static_cast<DType>(sample.dtype()));
  const int64_t bytes = std::ssize(sample.data());
  if (std::ranges::any_of(sample.shape(), [](int64_t length) { return length < 0; }) ||
      bytes % element != 0 ||
      bytes / element != Product({sample.shape().begin(), sample.shape().end()})) {
    Refuse("the sample of `{}` has {} bytes, which are not a {}[{}]", sample.name(), bytes,
           Name(static_cast<DType>(sample.dtype())), fmt::join(sample.shape(), ", "));
  }
  if (sample.shape().empty()) ConvertNumber(sample, wanted);
  if (const auto type = static_cast<DType>(sample.dtype()); type != wanted)
    Refuse("the sample of `{}` holds {}, and needs {}", sample.name(), Name(type), Name(wanted));
  if (wanted == DType::kBool &&
      std::ranges::any_of(sample.data(), [](unsigned char byte) { return byte > 1; }))
    Refuse("the sample of `{}` has a bool that is neither 0 nor 1", sample.name());
}

}  // namespace

SampleMessages CheckedSamples(const v1::Signature& signature, SampleMessages samples) {
  for (v1::Sample& sample : samples) {
    const v1::Parameter& input = signature.parameters(InputNamed(signature, sample.name()));
    CheckElements(sample, static_cast<DType>(input.dtype()));
  }
  SizesOfSamples(signature, samples);
  for (v1::Sample& sample : samples) {
    if (!signature.open_ended()) break;
    // A flat buffer may be longer than the kernel needs.
    const v1::Parameter& input = signature.parameters(InputNamed(signature, sample.name()));
    *sample.mutable_shape() = input.shape();
    sample.mutable_data()->resize(Product({input.shape().begin(), input.shape().end()}) *
                                  SizeOf(static_cast<DType>(input.dtype())));
  }
  return samples;
}

std::vector<int64_t> SizesOfSamples(const v1::Signature& signature, const SampleMessages& samples) {
  std::vector<std::optional<std::vector<int64_t>>> shapes(signature.parameters_size());
  for (const v1::Sample& sample : samples) {
    auto& shape = shapes[InputNamed(signature, sample.name())];
    if (shape) Refuse("there are two samples of `{}`", sample.name());
    shape.emplace(sample.shape().begin(), sample.shape().end());
  }
  try {
    return Shapes(signature).SizesOf([&](int i) { return shapes[i] ? &*shapes[i] : nullptr; },
                                     Shapes::Unknown::kTypical);
  } catch (const Error& error) {
    Refuse("among the samples, {}", error.what());
  }
}

}  // namespace ugtune
