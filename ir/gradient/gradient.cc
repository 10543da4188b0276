#include "ir/gradient/gradient.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/util.h"
#include "ir/gradient/steps.h"
#include "ir/kernel/sizes.h"
#include "ir/kernel/uncut.h"

namespace ugtune {
namespace gradient {
namespace {

using Params = std::vector<std::pair<int, Param>>;

// The buffers of floats on one side of `->` that have these names; all of them if there are none.
std::vector<int> ChooseBuffers(const Kernel& kernel, const std::vector<std::string>& names,
                               bool Param::* side) {
  const std::string_view noun = side == &Param::input ? "input" : "output";
  std::vector<int> chosen;
  for (int i = 0; i < Count(kernel.params); ++i) {
    const Param& param = kernel.params[i];
    if (!(param.*side) || (!names.empty() && !Contains(names, param.name))) continue;
    if (IsFloat(param.type) && !param.scalar) {
      chosen.push_back(i);
    } else if (!names.empty() && IsFloat(param.type)) {
      Refuse("`{0}` is passed by value, so it has no gradient: declare it as `{0}: {1}[]`",
             param.name, Name(param.type));
    } else if (!names.empty()) {
      Refuse("`{}` holds {}, so it has no gradient", param.name, Name(param.type));
    }
  }
  for (const std::string& name : names) {
    if (std::ranges::none_of(chosen, [&](int i) { return kernel.params[i].name == name; }))
      Refuse("`{}` has no {} `{}`", kernel.name, noun, name);
  }
  if (chosen.empty())
    Refuse("`{}` has no gradient, since no {} is a buffer of floats", kernel.name, noun);
  return chosen;
}

class Differentiator {
 public:
  Differentiator(const Kernel& source, const GradientOptions& options)
      : source_(source), options_(options), d_(work_, source) {
    for (const Param& param : source.params) names_.insert(param.name);
    for (const Size& size : source.sizes) names_.insert(size.name);
  }

  Gradient Run() {
    const std::vector<int> inputs = ChooseBuffers(source_, options_.wanted, &Param::input);
    const std::vector<int> outputs = ChooseBuffers(source_, options_.given, &Param::output);
    // The backward kernel lacks the outputs, so the gradient of a gradient may use their names.
    for (const Param& param : source_.params) {
      if (!param.input && !options_.save) names_.erase(param.name);
    }
    for (const int output : outputs) given_[output] = AddGradient(output);
    for (const int input : inputs)
      wanted_[input] = given_.contains(input) ? given_[input] : AddGradient(input);
    forward_ = ReadForward(source_, d_);
    forward_temporaries_ = Count(work_.statements);
    backward_ = Reverse(d_, forward_, given_, wanted_);
    if (options_.save) Save();
    RecomputeLargeSums(d_, backward_.outputs, forward_.recomputed, backward_.compared,
                       /*in_one_pass=*/true);
    result_.backward = WriteKernel(d_, source_.name + "_grad", BackwardParams(), backward_.outputs);
    return std::move(result_);
  }

 private:
  int AddParam(const std::string& name, DType type, const std::vector<Formula>& shape) {
    Param param = {.name = TakeName(name, names_), .type = type};
    SetShape(param, shape, work_.sizes);
    param.UseDefaultRange();
    work_.params.push_back(std::move(param));
    return Count(work_.params) - 1;
  }

  int AddGradient(int of) {
    const Param& param = source_.params[of];
    const int id = AddParam("d_" + param.name, param.type, LengthsOf(param));
    result_.gradients[param.name] = work_.params[id].name;
    return id;
  }

  Params BackwardParams() const {
    Params params;
    const auto add = [&](int id, bool input, bool output) {
      Param& param = params.emplace_back(id, work_.params[id]).second;
      param.input = input;
      param.output = output;
    };
    for (int id = 0; id < Count(source_.params); ++id) {
      if (source_.params[id].input) add(id, true, false);
    }
    for (const auto& [id, _] : saved_) add(id, true, false);
    for (const auto& [output, id] : given_) add(id, true, wanted_.contains(output));
    for (const auto& [input, id] : wanted_) {
      if (!given_.contains(input)) add(id, false, true);
    }
    return params;
  }

  // The temporaries that an output holds just as they are, where that spares a reduction as large.
  std::map<int, int> HeldByOutputs() const {
    std::map<int, int> held;
    for (const Statement& store : forward_.outputs) {
      const Param& output = source_.params[store.output];
      const Expr value = store.value;
      if (output.input || value->op != Op::kRead || !work_.ReadsInPlace(value) ||
          value->args != store.indices || d_.ShapeOf(value) != LengthsOf(output) ||
          std::ranges::count(forward_.outputs, store.output, &Statement::output) > 1)
        continue;
      const int id = value->temporary();
      const auto is_fold = [&](int temporary) { return d_.ValueOf(temporary)->IsFold(); };
      const auto is_as_large = [&](int temporary) {
        return is_fold(temporary) && d_.ValueOf(temporary)->vars == value->vars;
      };
      // Only the derivative of its last operator may see a value that was rounded.
      const bool is_exact = output.type == value->type || (d_.IsMinor(id) && !is_fold(id));
      if (is_exact && !backward_.compared.contains(id) &&
          std::ranges::any_of(TemporariesUnder(d_, {value}, std::not_fn(is_fold)), is_as_large))
        held.try_emplace(id, store.output);
    }
    return held;
  }

  // Keeps the small reductions that the backward kernel needs, and has it read them.
  void Save() {
    const std::map<int, int> held = HeldByOutputs();
    const auto is_kept = [&](int id) {
      return held.contains(id) || forward_.scales.contains(id) ||
             (id < forward_temporaries_ && d_.ValueOf(id)->IsFold() &&
              !d_.IsLarge(work_.statements[id].axes) && !backward_.compared.contains(id) &&
              !forward_.recomputed.contains(id));
    };
    std::vector<Statement> outputs = forward_.outputs;
    Params params;
    for (int id = 0; id < Count(source_.params); ++id) params.emplace_back(id, work_.params[id]);
    for (const int id : TemporariesUnder(d_, RootsOf(backward_.outputs), std::not_fn(is_kept))) {
      if (!is_kept(id)) continue;
      if (held.contains(id)) {
        saved_[held.at(id)] = id;
        continue;
      }
      const Expr read = d_.ReadInPlace(id);
      const int param =
          AddParam("saved_" + work_.statements[id].name, read->type, d_.ShapeOf(read));
      saved_[param] = id;
      params.emplace_back(param, work_.params[param]).second.output = true;
      outputs.push_back({.axes = work_.statements[id].axes,
                         .value = read,
                         .output = param,
                         .indices = read->args});
      // Test inputs should leave something to check after a root or a logarithm.
      if (IsFloat(read->type)) work_.params[param].low = 0.5;
    }
    if (params.size() > source_.params.size()) WriteForward(params, outputs);
    for (const auto& [param, id] : saved_) {
      Statement& temporary = work_.statements[id];
      temporary.value = d_.Wide(d_.Load(param, work_.AxisValues(temporary.axes)));
      result_.saved.push_back(work_.params[param].name);
    }
  }

  void WriteForward(const Params& params, const std::vector<Statement>& outputs) {
    const std::vector<Expr> values = Map(work_.statements, &Statement::value);
    RecomputeLargeSums(d_, outputs, forward_.recomputed, {}, /*in_one_pass=*/false);
    result_.forward = WriteKernel(d_, source_.name + "_forward", params, outputs);
    for (int id = 0; id < Count(values); ++id) work_.statements[id].value = values[id];
  }

  const Kernel& source_;
  const GradientOptions& options_;
  Kernel work_;
  Draft d_;
  std::set<std::string> names_;  // Of parameters and sizes.
  std::map<int, int> given_;
  std::map<int, int> wanted_;
  std::map<int, int> saved_;  // For each parameter, the temporary that it holds.
  Forward forward_;
  int forward_temporaries_ = 0;
  Backward backward_;
  Gradient result_;
};

}  // namespace
}  // namespace gradient

Gradient Differentiate(const Kernel& kernel, const GradientOptions& options) {
  if (DepthOf(kernel) > kMostDepth)
    Refuse("`{}` is over {} operators deep: take its gradient in parts", kernel.name, kMostDepth);
  return gradient::Differentiator(kernel, options).Run();
}

}  // namespace ugtune
