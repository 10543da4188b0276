#include "device/runtime/steps.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "base/util.h"

namespace ugtune {
namespace {

void AddUp(v1::EmulatorCounts& total, const v1::EmulatorCounts& more) {
  const google::protobuf::Reflection& fields = *v1::EmulatorCounts::GetReflection();
  for (int i = 0; i < v1::EmulatorCounts::descriptor()->field_count(); ++i) {
    const google::protobuf::FieldDescriptor* field = v1::EmulatorCounts::descriptor()->field(i);
    fields.SetUInt64(&total, field, fields.GetUInt64(total, field) + fields.GetUInt64(more, field));
  }
}

class SteppedModule : public Module {
 public:
  SteppedModule(Device& device, const v1::Artifact& artifact)
      : outline_(WithoutCode(artifact)),
        plan_(outline_, false),
        codes_(Map(CodesOf(artifact), [&](const v1::Artifact* one) { return device.Load(*one); })) {
  }

  void Run(const Bindings& bindings) override {
    counts_.Clear();
    for (const StepPlan::Step& step : StepsFor(bindings)) {
      codes_[step.code]->Run(step.bindings);
      AddUp(counts_, codes_[step.code]->counts());
    }
  }

  double Time(const Bindings& bindings) override {
    double total_us = 0;
    for (const StepPlan::Step& step : StepsFor(bindings))
      total_us += codes_[step.code]->Time(step.bindings);
    return total_us;
  }

  v1::EmulatorCounts counts() const override { return counts_; }

 private:
  std::span<const StepPlan::Step> StepsFor(const Bindings& bindings) {
    plan_.Resize(bindings.sizes);
    plan_.Bind(bindings);
    // Only a graph has setup steps. Its parts run their own setups each time.
    const std::span<const StepPlan::Step> steps = plan_.steps();
    if (outline_.parts().empty()) return steps;
    if (bindings.only_setup) return steps.first(outline_.setup());
    return steps.subspan(bindings.skips_setup ? outline_.setup() : 0);
  }

  const v1::Artifact outline_;
  StepPlan plan_;
  const std::vector<std::unique_ptr<Module>> codes_;
  v1::EmulatorCounts counts_;
};

}  // namespace

int PieceHolding(const Pieces& pieces, SizeValues sizes) {
  const auto holds = [](const v1::SizeRange& range, int64_t size) {
    return range.least() <= size && size <= range.most();
  };
  for (int i = 0; i < pieces.size(); ++i) {
    const auto& ranges = pieces[i].ranges();
    if (std::equal(ranges.begin(), ranges.end(), sizes.begin(), sizes.end(), holds)) return i;
  }
  Refuse("the kernel has no code for the sizes ({})", fmt::join(sizes, ", "));
}

std::vector<const v1::Artifact*> CodesOf(const v1::Artifact& artifact) {
  std::vector<const v1::Artifact*> codes;
  for (const v1::Artifact& part : artifact.parts()) Append(codes, CodesOf(part));
  for (const v1::Artifact::Piece& piece : artifact.pieces()) codes.push_back(&piece.artifact());
  if (codes.empty()) codes.push_back(&artifact);
  return codes;
}

StepPlan::StepPlan(const v1::Artifact& artifact, bool keeps)
    : artifact_(artifact),
      keeps_(keeps),
      first_codes_{0},
      steps_(is_graph() ? artifact.steps_size() : 1),
      intermediates_(artifact.intermediates_size()) {
  for (const v1::Artifact& part : artifact.parts())
    first_codes_.push_back(first_codes_.back() + std::max(part.pieces_size(), 1));
}

void StepPlan::PlaceIntermediates() {
  const auto start = static_cast<int64_t>(keeps_ ? 0 : artifact_.kept_bytes());
  intermediates_end_ = start;
  for (int i = 0; i < Count(intermediates_); ++i) {
    const v1::Artifact::Intermediate& buffer = artifact_.intermediates(i);
    Extent extent = {buffer.kept() ? 0 : start,
                     std::max<int64_t>(Evaluate(buffer.bytes(), sizes_), 0)};
    const auto end = [](Extent of) { return RoundUp(of.offset + of.bytes, kWorkspaceAlignment); };
    for (const uint32_t below : buffer.above())
      extent.offset = std::max(extent.offset, end(intermediates_.at(below)));
    if (!buffer.kept()) intermediates_end_ = std::max(intermediates_end_, end(extent));
    intermediates_[i] = extent;
  }
}

void StepPlan::Choose(int number, int part, const v1::Artifact& code) {
  Step& step = steps_[number];
  const std::vector<int64_t>& sizes = step.bindings.sizes;
  const int piece = code.pieces().empty() ? 0 : PieceHolding(code.pieces(), sizes);
  const v1::Artifact& chosen = code.pieces().empty() ? code : code.pieces(piece).artifact();
  step.code = first_codes_[part] + piece;
  // A graph's setup step runs just once, and so has nothing to keep for itself.
  step.bindings.skips_setup = keeps_ && number >= first_step();
  step.kept_bytes = step.bindings.skips_setup ? static_cast<int64_t>(chosen.kept_bytes()) : 0;
  step.bindings.kept = {};
  step.workspace_bytes = (chosen.has_workspace() ? Evaluate(chosen.workspace(), sizes)
                                                 : static_cast<int64_t>(chosen.workspace_bytes())) -
                         step.kept_bytes;
  workspace_bytes_ = std::max(workspace_bytes_, intermediates_end_ + step.workspace_bytes);
}

bool StepPlan::Resize(SizeValues sizes) {
  if (sized_ && std::ranges::equal(sizes, sizes_)) return false;
  sized_ = false;
  sizes_.assign(sizes.begin(), sizes.end());
  workspace_bytes_ = 0;
  if (is_graph()) {
    PlaceIntermediates();
  } else {
    steps_[0].bindings.sizes = sizes_;
    Choose(0, 0, artifact_);
  }
  for (int i = 0; i < artifact_.steps_size(); ++i) {
    const v1::Artifact::Step& step = artifact_.steps(i);
    std::vector<int64_t>& own = steps_[i].bindings.sizes;
    own.clear();
    for (const v1::Formula& size : step.sizes()) own.push_back(Evaluate(size, sizes));
    const auto part = static_cast<int>(step.part());
    Choose(i, part, artifact_.parts().at(part));
  }
  return sized_ = true;
}

void StepPlan::Bind(const Bindings& whole) {
  for (Step& step : steps_)
    step.bindings.workspace = whole.workspace.Part(intermediates_end_, step.workspace_bytes);
  if (!is_graph()) {
    steps_[0].bindings.params = whole.params;
    steps_[0].bindings.skips_setup = keeps_ || whole.skips_setup;
    steps_[0].bindings.only_setup = whole.only_setup;
  }
  for (int i = 0; i < artifact_.steps_size(); ++i) {
    std::vector<Span>& params = steps_[i].bindings.params;
    params.clear();
    for (const v1::Artifact::Step::Operand& operand : artifact_.steps(i).operands()) {
      Span& span = params.emplace_back();
      if (operand.has_parameter()) span = whole.params.at(operand.parameter());
      if (!operand.has_intermediate()) continue;
      const auto [offset, bytes] = intermediates_.at(operand.intermediate());
      const bool apart =
          keeps_ && artifact_.intermediates(static_cast<int>(operand.intermediate())).kept();
      span = {(apart ? kept_ : whole.workspace.data) + offset, bytes};
    }
  }
}

std::optional<int> StepPlan::ParameterOf(const Step& step, const v1::Argument& argument) const {
  if (!argument.has_buffer() && !argument.has_scalar()) return std::nullopt;
  const auto own = static_cast<int>(argument.has_buffer() ? argument.buffer() : argument.scalar());
  if (!is_graph()) return own;
  const v1::Artifact::Step::Operand& operand =
      artifact_.steps(static_cast<int>(&step - steps_.data())).operands().at(own);
  return operand.has_parameter() ? std::optional<int>(operand.parameter()) : std::nullopt;
}

std::vector<int> Kept::Attach(StepPlan& plan) const {
  plan.kept_ = intermediates_.value_or(nullptr);
  std::vector<int> missing;
  for (int i = 0; i < Count(plan.steps_); ++i) {
    StepPlan::Step& step = plan.steps_[i];
    if (step.kept_bytes == 0) continue;
    const auto found = of_steps_.find({i, step.code});
    if (found == of_steps_.end()) {
      missing.push_back(i);
    } else {
      step.bindings.kept = {found->second, step.kept_bytes};
    }
  }
  return missing;
}

bool Kept::Lend(StepPlan& plan) {
  const std::lock_guard lock(mutex_);
  return Attach(plan).empty() && (intermediates_ || plan.first_step() == 0);
}

void Kept::Complete(StepPlan& plan, const Bindings& whole, const Means& means) {
  const std::lock_guard lock(mutex_);
  const std::vector<int> missing = Attach(plan);
  const int setup_steps = intermediates_ ? 0 : plan.first_step();
  if (missing.empty() && setup_steps == 0) return;

  auto bytes = static_cast<int64_t>(setup_steps > 0 ? plan.artifact_.kept_bytes() : 0);
  std::vector<int64_t> offsets;
  for (const int i : missing)
    offsets.push_back(std::exchange(bytes, bytes + plan.steps_[i].kept_bytes));
  const std::shared_ptr<char> memory = means.allocate(bytes);
  if (setup_steps > 0) plan.kept_ = memory.get();
  plan.Bind(whole);
  for (int i = 0; i < setup_steps; ++i) means.run(plan.steps_[i]);
  for (size_t n = 0; n < missing.size(); ++n) {
    StepPlan::Step setup = plan.steps_[missing[n]];
    setup.bindings.kept = {memory.get() + offsets[n], setup.kept_bytes};
    setup.bindings.skips_setup = false;
    setup.bindings.only_setup = true;
    means.run(setup);
  }
  means.finish();

  memory_.push_back(memory);
  intermediates_ = plan.kept_;
  for (size_t n = 0; n < missing.size(); ++n)
    of_steps_[{missing[n], plan.steps_[missing[n]].code}] = memory.get() + offsets[n];
  Attach(plan);
}

std::unique_ptr<Module> LoadSteps(Device& device, const v1::Artifact& artifact) {
  return std::make_unique<SteppedModule>(device, artifact);
}

}  // namespace ugtune
