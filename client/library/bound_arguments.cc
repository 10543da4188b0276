#include "client/library/bound_arguments.h"

#include <algorithm>

#include "base/error.h"
#include "base/util.h"
#include "device/runtime/sizes.h"
#include "ir/kernel/sizes.h"
#include "ir/message/formula_message.h"

namespace ugtune {

BoundArguments::BoundArguments(const LoadedKernel& kernel, const BoundArguments* earlier,
                               const Named& more)
    : named_(earlier == nullptr ? Named() : earlier->named_) {
  for (const auto& [name, argument] : more) {
    if (!named_.emplace(name, argument).second) Refuse("`{}` is bound already", name);
  }
  Named unused = named_;
  for (const ug_tune::Parameter& parameter : kernel.info().parameters) {
    const auto given = unused.extract(parameter.name);
    if (!given) rest_.push_back(Count(arguments_));
    keeps_ &= given || !parameter.constant;
    is_bound_.push_back(!given.empty());
    arguments_.push_back(given ? given.mapped() : ug_tune::Argument());
  }
  if (!unused.empty())
    Refuse("`{}` has no parameter `{}`", kernel.info().name, unused.begin()->first);
  FixSizes(kernel.shapes());
  DescribeTheRest(kernel.result().signature());
  CheckShapes(kernel.shapes());
}

void BoundArguments::FixSizes(const Shapes& shapes) {
  std::map<int64_t, int64_t> fixed;
  for (int i = 0; i < Count(arguments_); ++i) {
    const Param& param = shapes.params()[i];
    if (!is_bound_[i] || param.lengths.empty()) continue;
    if (arguments_[i].shape.size() != param.shape.size()) {
      Refuse("`{}` has run-time sizes, and needs a shape of {} dimensions", param.name,
             param.shape.size());
    }
    for (const auto& [dim, length] : param.lengths) {
      if (length.op == Op::kSize) fixed.emplace(length.value, arguments_[i].shape[dim]);
    }
  }
  for (int i = 0, free = 0; i < Count(shapes.sizes()); ++i)
    sizes_.push_back(fixed.contains(i) ? Formula::Constant(fixed[i]) : Formula::OfSize(free++));
}

void BoundArguments::DescribeTheRest(const v1::Signature& whole) {
  signature_.set_name(whole.name());
  signature_.set_open_ended(whole.open_ended());
  for (int i = 0; i < Count(sizes_); ++i) {
    if (sizes_[i].IsConst()) continue;
    v1::Size& size = *signature_.add_sizes() = whole.sizes(i);
    size.set_parameter(IndexOf(rest_, static_cast<int>(size.parameter())));
  }
  for (const int i : rest_) {
    v1::Parameter& parameter = *signature_.add_parameters() = whole.parameters(i);
    for (v1::Formula& stride : *parameter.mutable_strides())
      stride = MessageOf(Substituted(FormulaOf(stride), sizes_));
    for (int dim = 0; dim < parameter.lengths_size(); ++dim) {
      const Formula length = Substituted(FormulaOf(parameter.lengths(dim)), sizes_);
      *parameter.mutable_lengths(dim) = MessageOf(length);
      if (length.IsConst()) parameter.set_shape(dim, length.value);
    }
  }
  shapes_.emplace(signature_);
}

// A shape that depends on the rest's sizes is checked by each call.
void BoundArguments::CheckShapes(const Shapes& shapes) {
  const auto is_settled = [&](const auto& length) {
    return Substituted(length.second, sizes_).IsConst();
  };
  const auto given = [&](int i) {
    const bool known =
        !arguments_[i].shape.empty() && std::ranges::all_of(shapes.params()[i].lengths, is_settled);
    return known ? &arguments_[i].shape : nullptr;
  };
  shapes.SizesOf(given, Shapes::Unknown::kTypical);
  for (int i = 0; i < Count(arguments_); ++i) {
    ug_tune::Argument& argument = arguments_[i];
    const Param& param = shapes.params()[i];
    // A bare address is the quickest to copy and check.
    if (param.lengths.empty() && param.strides.empty() && argument.strides.empty())
      argument.shape.clear();
  }
}

std::vector<ug_tune::Argument> BoundArguments::All(Arguments rest) const {
  if (rest.size() != rest_.size()) {
    Refuse("`{}` takes {} arguments besides those that are bound, and was given {}",
           signature_.name(), rest_.size(), rest.size());
  }
  std::vector<ug_tune::Argument> all = arguments_;
  for (size_t i = 0; i < rest.size(); ++i) all[rest_[i]] = rest[i];
  return all;
}

std::vector<int64_t> BoundArguments::AllSizes(const std::vector<int64_t>& rest) const {
  return Map(sizes_, [&](const Formula& size) { return size.At(rest); });
}

const BoundArguments::View& BoundArguments::ViewOf(const LoadedKernel& kernel) const {
  const std::lock_guard lock(views_->mutex);
  const auto known = views_->of_kernels.find(&kernel);
  if (known != views_->of_kernels.end()) return known->second;
  View view = {kernel.info(), keeps_ ? kernel.launcher().Keeping() : nullptr};
  DescribeSignature(signature_, *shapes_, view.info);
  const v1::Artifact& artifact = kernel.result().artifact();
  if (signature_.sizes().empty() && kernel.info().sizes.size() == sizes_.size())
    view.info.workspace_bytes = WorkspaceBytes(artifact, AllSizes({}), keeps_);
  return views_->of_kernels.emplace(&kernel, std::move(view)).first->second;
}

}  // namespace ugtune
