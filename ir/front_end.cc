#include "ir/front_end.h"

#include "base/error.h"
#include "ir/kernel/sizes.h"
#include "ir/kernel/writes.h"
#include "ir/message/formula_message.h"
#include "ir/notation/notation.h"
#include "ir/notation/syntax.h"

namespace ugtune {
namespace {

std::vector<Kernel> ReadLanguage(const v1::Kernel& message) {
  if (message.has_op()) return {ReadOpAst(message.op())};
  if (message.has_block()) return {ug::Raise(ug::LowerBlockKernel(message.block()))};
  if (const std::optional<ug::Ssa> ssa = ReadSsa(message)) return {ug::Raise(*ssa)};
  if (!message.has_notation())
    Refuse("the kernel is empty: set its `notation`, `op`, `block`, `ssa` or `ssa_json`");
  const v1::Notation& notation = message.notation();
  NotationOptions options = {
      .only = notation.kernel_name(),
      .sizes = {notation.sizes().begin(), notation.sizes().end()},
      .strides = {notation.strides().begin(), notation.strides().end()},
      .definitions = {notation.definitions().begin(), notation.definitions().end()}};
  for (const auto& [name, range] : notation.size_ranges())
    options.ranges[name] = {range.least(), range.most()};
  if (!notation.file_name().empty()) options.file_name = notation.file_name();
  return ParseNotation(notation.text(), options);
}

}  // namespace

std::optional<ug::Ssa> ReadSsa(const v1::Kernel& message) {
  if (message.has_ssa_json()) return ug::ReadSsaJson(message.ssa_json());
  return message.has_ssa() ? std::optional(ug::Ssa{message.ssa()}) : std::nullopt;
}

std::vector<Kernel> ReadKernels(const v1::Kernel& message) {
  std::vector<Kernel> kernels = ReadLanguage(message);
  for (Kernel& kernel : kernels) kernel.deterministic = message.deterministic();
  return kernels;
}

Kernel ReadKernel(const v1::Kernel& message) {
  std::vector<Kernel> kernels = ReadKernels(message);
  if (kernels.size() > 1)
    Refuse("the text has {} kernels: choose one with `kernel_name`", kernels.size());
  return std::move(kernels[0]);
}

Outline ReadOutline(const v1::Kernel& message) {
  if (const std::optional<ug::Ssa> ssa = ReadSsa(message))
    return {.kernels = {ug::KernelNamed(ssa->code.name()).name}};
  if (!message.has_notation()) return {.kernels = {ReadKernel(message).name}};
  const v1::Notation& notation = message.notation();
  const std::string file_name =
      notation.file_name().empty() ? NotationOptions().file_name : notation.file_name();
  const syntax::File file = syntax::Parse(notation.text(), file_name);
  Outline outline;
  for (const syntax::KernelText& kernel : file.kernels) {
    outline.kernels.emplace_back(kernel.name.text);
    outline.texts.push_back(kernel.text);
  }
  for (const syntax::Binding& size : file.sizes) outline.sizes.emplace_back(size.name.text);
  for (const syntax::Definition& definition : file.definitions) {
    if (definition.kind != syntax::Definition::Kind::kFunction)
      outline.definitions.emplace_back(definition.name.text);
  }
  return outline;
}

v1::Signature SignatureOf(const Kernel& kernel) {
  v1::Signature signature;
  signature.set_name(kernel.name);
  signature.set_open_ended(kernel.open_ended);
  const std::vector<bool> whole = WhollyWritten(kernel);
  for (const Param& param : kernel.params) {
    v1::Parameter& entry = *signature.add_parameters();
    entry.set_name(param.name);
    entry.set_dtype(static_cast<v1::DType>(param.type));
    entry.mutable_shape()->Add(param.shape.begin(), param.shape.end());
    entry.set_scalar(param.scalar);
    entry.set_input(param.input);
    entry.set_output(param.output);
    entry.set_partly_written(param.output && !whole[signature.parameters_size() - 1]);
    entry.set_constant(param.constant);
    entry.set_low(param.low);
    entry.set_high(param.high);
    for (int dim = 0; !param.lengths.empty() && dim < Count(param.shape); ++dim)
      *entry.add_lengths() = MessageOf(param.Length(dim));
    for (const Formula& stride : param.strides) *entry.add_strides() = MessageOf(stride);
  }
  for (const Size& size : kernel.sizes) {
    const auto [param, dim] = HomeOf(kernel, signature.sizes_size());
    v1::Size& entry = *signature.add_sizes();
    entry.set_name(size.name);
    *entry.mutable_range() = RangeMessageOf(size);
    entry.set_typical(size.typical);
    entry.set_parameter(param);
    entry.set_dimension(dim);
  }
  return signature;
}

}  // namespace ugtune
