#include "codegen/lower.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <ranges>

#include "base/error.h"
#include "codegen/build/build_loops.h"
#include "codegen/passes/passes.h"
#include "codegen/print/dialect.h"
#include "ir/canonical/quotients.h"
#include "ir/message/formula_message.h"

namespace ugtune {
namespace {

using Pass = std::pair<std::string_view, Block (*)(Routine&, const Target&)>;

constexpr auto kPasses = std::to_array<Pass>({
    {"build", nullptr},
    {"copies", LowerCopies},
    {"atoms", LowerAtoms},
    {"pipeline", LowerPipelines},
    {"cascade", LowerCascades},
    {"order", OrderBlocks},
    {"persist", Persist},
    {"barriers", PlaceBarriers},
    {"rings", LowerRings},
    {"waits", PlaceWaits},
    {"allocate", Allocate},
    {"edges", SplitEdges},
    {"unroll", Unroll},
    {"vectorize", Vectorize},
    {"sectors", FillSectors},
    {"legalize", Legalize},
    {"number", NumberValues},
});

std::vector<Routine> Lower(const Plan& plan, std::string_view last_pass,
                           const PassObserver& observe = nullptr) {
  std::vector<Routine> routines = BuildLoops(plan);
  for (const auto& [name, pass] : kPasses) {
    for (int launch = 0; launch < Count(routines); ++launch) {
      if (pass != nullptr) routines[launch].body = pass(routines[launch], plan.target);
      if (observe) observe(name, launch, routines[launch]);
    }
    if (name == last_pass) return routines;
  }
  Refuse("there is no pass `{}`; they are {}", last_pass,
         fmt::join(kPasses | std::views::keys, ", "));
}

void SetLength(v1::Dim3& dim, int64_t x) {
  dim.set_x(x);
  dim.set_y(1);
  dim.set_z(1);
}

void SetSlice(v1::Argument& argument, const std::vector<Size>& sizes, const Formula& offset,
              const Formula& bytes) {
  v1::Argument::Slice& slice = *argument.mutable_workspace();
  slice.set_offset(offset.Range(sizes).max);
  slice.set_bytes(bytes.Range(sizes).max);
  if (!offset.IsConst()) *slice.mutable_offset_formula() = MessageOf(offset);
  if (!bytes.IsConst()) *slice.mutable_bytes_formula() = MessageOf(bytes);
}

void SetArgument(v1::Argument& argument, const std::vector<Size>& sizes, const Routine& routine,
                 int id) {
  const Buffer& buffer = routine.buffers[id];
  const int bytes = SizeOf(buffer.type);
  if (buffer.space == Space::kParam) argument.set_buffer(id);
  if (buffer.space == Space::kScalar) argument.set_scalar(id);
  if (buffer.space == Space::kSize) argument.set_size(id - routine.first_size);
  if (buffer.space == Space::kWorkspace) SetSlice(argument, sizes, buffer.start, buffer.bytes);
  if (buffer.space != Space::kTensorMap) return;
  const Routine::Map& map = routine.maps.at(id);
  v1::Argument::TensorMap& out = *argument.mutable_tensor_map();
  SetArgument(*out.mutable_base(), sizes, routine, map.source);
  out.set_offset(map.offset * bytes);
  out.set_element_bytes(bytes);
  const bool varies = std::ranges::any_of(
      map.dimensions, [](const TensorMap::Dimension& side) { return side.length.has_value(); });
  for (const auto& [extent, stride, box, length] : map.dimensions) {
    if (varies) *out.add_extent_formulas() = MessageOf(length.value_or(Formula::Constant(extent)));
    if (out.extents_size() > 0) out.add_strides(stride * bytes);
    out.add_extents(extent);
    out.add_box(box);
  }
  out.set_swizzle_bytes(map.dimensions[0].box * bytes);
  out.set_tf32(map.rounds_to_tf32);
}

std::unique_ptr<Dialect> DialectFor(std::span<const Plan> plans) {
  const auto rough = [](const Plan& plan) { return HasOnlyRoughQuotients(plan.program); };
  const Target& target = plans[0].target;
  return target.gpu ? MakeCudaDialect(target.hip, std::ranges::all_of(plans, rough))
                    : MakeCDialect();
}

// Its source still lacks the dialect's prelude.
v1::Artifact GenerateEntries(const Plan& plan, Dialect& dialect, int first_entry, bool exported,
                             const PassObserver& observe) {
  const bool gpu = plan.target.gpu;
  const std::vector<Size>& sizes = plan.program.sizes;
  const std::vector<Routine> routines = Lower(plan, kPasses.back().first, observe);
  v1::Artifact artifact;
  artifact.set_backend(gpu ? v1::BACKEND_CUDA : v1::BACKEND_CPU);
  artifact.set_target(plan.target.name);
  artifact.set_alignment(plan.target.alignment);
  artifact.set_setup(plan.SetupLaunches());
  artifact.set_kept_bytes(plan.kept_bytes);
  std::string functions;
  int64_t scratch_bytes = 0;
  for (const Routine& routine : routines) {
    const SpelledRoutine spelled = SpellRoutine(
        routine, fmt::format("ug_launch_{}", first_entry + artifact.launches_size()), dialect);
    functions += "\n" + dialect.Function(spelled, exported);
    v1::Launch& launch = *artifact.add_launches();
    launch.set_entry(spelled.entry);
    for (const Declared& argument : spelled.arguments)
      SetArgument(*launch.add_arguments(), sizes, routine, argument.id);
    if (gpu) {
      SetLength(*launch.mutable_grid(), routine.blocks);
      if (routine.live_blocks != nullptr)
        *launch.mutable_blocks() = MessageOf(Formula::Of(routine.live_blocks));
      SetLength(*launch.mutable_cluster(), 1);
      SetLength(*launch.mutable_block(), routine.threads);
      launch.set_shared_bytes(routine.local_bytes);
    } else if (!spelled.locals.empty()) {
      SetSlice(*launch.add_arguments(), sizes, plan.workspace,
               Formula::Constant(routine.local_bytes * routine.threads));
      scratch_bytes = std::max(scratch_bytes, routine.local_bytes * routine.threads);
    }
  }
  const Formula workspace =
      Formula::Apply(Op::kAdd, plan.workspace, Formula::Constant(scratch_bytes));
  artifact.set_workspace_bytes(workspace.Range(sizes).max);
  if (!workspace.IsConst()) *artifact.mutable_workspace() = MessageOf(workspace);
  artifact.set_source(functions);
  return artifact;
}

}  // namespace

v1::Artifact GenerateCode(const Plan& plan, bool exported, const PassObserver& observe) {
  const std::unique_ptr<Dialect> dialect = DialectFor({&plan, 1});
  v1::Artifact artifact = GenerateEntries(plan, *dialect, 0, exported, observe);
  artifact.set_source(dialect->Prelude() + artifact.source());
  return artifact;
}

std::vector<v1::Artifact> GenerateOneFile(std::span<const Plan> plans) {
  const std::unique_ptr<Dialect> dialect = DialectFor(plans);
  std::vector<v1::Artifact> artifacts;
  int entries = 0;
  for (const Plan& plan : plans)
    entries += artifacts.emplace_back(GenerateEntries(plan, *dialect, entries, true, nullptr))
                   .launches_size();
  artifacts[0].set_source(dialect->Prelude() + artifacts[0].source());
  return artifacts;
}

void ToCallerOrder(const std::vector<int>& positions, v1::Artifact& artifact) {
  for (v1::Artifact::Piece& piece : *artifact.mutable_pieces())
    ToCallerOrder(positions, *piece.mutable_artifact());
  for (v1::Launch& launch : *artifact.mutable_launches()) {
    for (v1::Argument& argument : *launch.mutable_arguments()) {
      v1::Argument& base =
          argument.has_tensor_map() ? *argument.mutable_tensor_map()->mutable_base() : argument;
      if (base.has_buffer()) base.set_buffer(positions.at(base.buffer()));
      if (argument.has_scalar()) argument.set_scalar(positions.at(argument.scalar()));
    }
  }
}

void ToWholeOrder(const Program& whole, const Program& piece, v1::Artifact& artifact) {
  ToCallerOrder(
      Map(piece.positions, [&](int position) { return IndexOf(whole.positions, position); }),
      artifact);
}

v1::Artifact JoinPieces(const Program& whole, const std::vector<Piece>& pieces,
                        std::vector<v1::Artifact> parts) {
  for (size_t i = 0; i < parts.size(); ++i) ToWholeOrder(whole, pieces[i].program, parts[i]);
  if (parts.size() == 1) return std::move(parts[0]);
  v1::Artifact joined;
  joined.set_backend(parts[0].backend());
  joined.set_target(parts[0].target());
  joined.set_alignment(parts[0].alignment());
  for (size_t i = 0; i < parts.size(); ++i) {
    joined.set_workspace_bytes(std::max(joined.workspace_bytes(), parts[i].workspace_bytes()));
    joined.set_registers(std::max(joined.registers(), parts[i].registers()));
    joined.set_spill_bytes(std::max(joined.spill_bytes(), parts[i].spill_bytes()));
    joined.set_serialized(joined.serialized() || parts[i].serialized());
    v1::Artifact::Piece& piece = *joined.add_pieces();
    for (const Size& size : pieces[i].program.sizes) *piece.add_ranges() = RangeMessageOf(size);
    *piece.mutable_artifact() = std::move(parts[i]);
  }
  return joined;
}

std::string ShowLoops(const Plan& plan, std::string_view after_pass) {
  std::string text;
  for (const Routine& routine : Lower(plan, after_pass.empty() ? kPasses[0].first : after_pass))
    text += PrintLoops(routine);
  return text;
}

}  // namespace ugtune
