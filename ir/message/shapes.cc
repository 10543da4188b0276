#include "ir/message/shapes.h"

#include <fmt/format.h>

#include <string>
#include <utility>

#include "base/error.h"
#include "base/util.h"
#include "ir/message/formula_message.h"

namespace ugtune {
namespace {

Param ParamOf(const v1::Parameter& message) {
  Param param = {.name = message.name(),
                 .type = static_cast<DType>(message.dtype()),
                 .shape = {message.shape().begin(), message.shape().end()},
                 .scalar = message.scalar(),
                 .input = message.input(),
                 .output = message.output(),
                 .strides = Map(message.strides(), FormulaOf)};
  for (int dim = 0; dim < message.lengths_size(); ++dim) {
    if (const Formula length = FormulaOf(message.lengths(dim)); !length.IsConst())
      param.lengths[dim] = length;
  }
  return param;
}

void RequireWithin(const Size& size, int64_t value, const Param* source) {
  if (value >= size.least && value <= size.most) return;
  Refuse(
      "`{}` is {}{}, and the kernel was tuned for {}..{}, which ends at {}; tune it for a wider "
      "range",
      size.name, value, source == nullptr ? "" : fmt::format(" in the shape of `{}`", source->name),
      size.least, size.most + 1, size.most);
}

}  // namespace

Shapes::Shapes(const v1::Signature& signature, std::vector<std::string> files)
    : params_(Map(signature.parameters(), ParamOf)),
      open_ended_(signature.open_ended()),
      files_(std::move(files)) {
  for (const v1::Size& size : signature.sizes()) {
    sizes_.push_back({size.name(), size.range().least(), size.range().most(), size.typical()});
    wholes_.push_back({{static_cast<int>(size.parameter()), static_cast<int>(size.dimension())}});
  }
  for (int i = 0; i < Count(params_); ++i) {
    for (const auto& [dim, length] : params_[i].lengths) {
      if (length.op == Op::kSize) wholes_.at(length.value).push_back({i, dim});
    }
  }
}

const Shapes::Dimension* Shapes::SourceOf(int size, const Given& given) const {
  for (const Dimension& whole : wholes_[size]) {
    if (given(whole.param) != nullptr) return &whole;
  }
  return nullptr;
}

std::vector<int64_t> Shapes::SizesOf(const Given& given, Unknown unknown) const {
  std::vector<int64_t> values(sizes_.size());
  for (int i = 0; i < Count(sizes_); ++i) {
    const Dimension* source = SourceOf(i, given);
    if (source == nullptr && unknown == Unknown::kRefused) {
      Refuse("`{}` needs its shape, which gives the size `{}`", params_[wholes_[i][0].param].name,
             sizes_[i].name);
    }
    values[i] = sizes_[i].typical;
    if (source == nullptr) continue;
    const Param& param = params_[source->param];
    const std::vector<int64_t>& shape = *given(source->param);
    if (shape.size() != param.shape.size()) RefuseShape(source->param, given, {});
    values[i] = shape[source->dim];
    RequireWithin(sizes_[i], values[i], &param);
  }
  for (int i = 0; i < Count(params_); ++i) {
    const std::vector<int64_t>* shape = given(i);
    if (shape == nullptr) continue;
    bool agrees = open_ended_ ? Product(*shape) >= params_[i].elements()
                              : shape->size() == params_[i].shape.size();
    for (int dim = 0; agrees && !open_ended_ && dim < Count(*shape); ++dim)
      agrees = (*shape)[dim] == LengthAt(i, dim, values);
    if (!agrees) RefuseShape(i, given, values);
  }
  return values;
}

void Shapes::RequireInRange(const std::vector<int64_t>& values) const {
  if (values.size() != sizes_.size())
    Refuse("the kernel has {} run-time sizes, and was given {}", sizes_.size(), values.size());
  for (int i = 0; i < Count(values); ++i) RequireWithin(sizes_[i], values[i], nullptr);
}

void Shapes::RefuseShape(int param, const Given& given, const std::vector<int64_t>& values) const {
  const Param& wanted = params_[param];
  std::vector<std::string> lengths(wanted.shape.size());
  for (int dim = 0; dim < Count(lengths); ++dim) lengths[dim] = wanted.Length(dim).Text(sizes_);
  std::string reasons;
  for (int i = 0; i < Count(values) && !wanted.lengths.empty(); ++i) {
    const Dimension* source = SourceOf(i, given);
    reasons += fmt::format(
        "{} {} = {} {}", i == 0 ? ", with" : " and", sizes_[i].name, values[i],
        source == nullptr ? "by default" : fmt::format("from `{}`", params_[source->param].name));
  }
  const std::string shape = fmt::format("({})", fmt::join(*given(param), ", "));
  const std::string need = fmt::format("needs {}({}){}", open_ended_ ? "at least " : "",
                                       fmt::join(lengths, ", "), reasons);
  if (files_.empty()) Refuse("`{}` has the shape {}, and {}", wanted.name, shape, need);
  Refuse("{}: its shape is {}, and `{}` {}", files_[param], shape, wanted.name, need);
}

int64_t Shapes::LengthAt(int param, int dim, const std::vector<int64_t>& values) const {
  const auto found = params_[param].lengths.find(dim);
  return found == params_[param].lengths.end() ? params_[param].shape[dim]
                                               : found->second.At(values);
}

std::vector<int64_t> Shapes::ShapeAt(int param, const std::vector<int64_t>& values) const {
  std::vector<int64_t> shape = params_.at(param).shape;
  for (const auto& [dim, length] : params_[param].lengths) shape[dim] = length.At(values);
  return shape;
}

int64_t Shapes::BytesAt(int param, const std::vector<int64_t>& values) const {
  int64_t bytes = SizeOf(params_[param].type);
  for (int dim = 0; dim < Count(params_[param].shape); ++dim) bytes *= LengthAt(param, dim, values);
  return bytes;
}

}  // namespace ugtune
