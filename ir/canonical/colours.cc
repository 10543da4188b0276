// Colour refinement: nodes are coloured from their operands, then parameters and axes from the
// paths that lead to them, and so on in turn.
#include "ir/canonical/colours.h"

#include <algorithm>
#include <set>

#include "base/error.h"

namespace ugtune {
namespace {

// Each round sees one step further through shared parameters. Relabel settles what is left.
constexpr int kMostRounds = 4;

// `positions` is scratch, by serial.
Unit UnitOf(const Stage& stage, const Store* store, const Program& program,
            std::vector<int>& positions) {
  Unit unit = {.stage = &stage, .store = store};
  const std::vector<Expr> roots = store == nullptr ? stage.Roots() : store->Roots();
  const auto length = [&](int id) {
    const Axis& axis = program.axes[id];
    if (!axis.length) return static_cast<uint64_t>(axis.extent);
    std::vector<int64_t> values(program.sizes.size());
    for (int i = 0; i < Count(values); ++i) values[i] = static_cast<int64_t>(Mix(i) >> 40);
    return Mix(axis.extent, axis.length->At(values));
  };
  for (const int axis : stage.axes) unit.axes[axis].colour = Mix(length(axis));
  for (const int axis : stage.reduced) unit.axes[axis].colour = Mix(length(axis), 1);
  if (stage.IsScan()) unit.axes[stage.scanned].colour = Mix(length(stage.scanned), 2);
  for (const Expr node : Reachable(roots)) {
    positions[node->serial] = Count(unit.entries);
    unit.entries.push_back({node, Count(unit.args)});
    for (size_t i = 0; i < node->args.size(); ++i) {
      unit.args.push_back(positions[node->args[i]->serial]);
      if (!IsScaledVar(node->args[i])) continue;
      const Linear term = {{{node->args[i], node->op == Op::kAffine ? node->ints[i] : 1}}};
      const int axis = node->args[i]->vars[0];
      int64_t& stride = unit.axes[axis].stride;
      stride = std::max(stride, LongestStrideOf(term, axis).value_or(1));
    }
  }
  unit.index = positions[roots[0]->serial];
  unit.value = positions[roots[store == nullptr ? 0 : 1]->serial];
  for (size_t i = 2; stage.Scatters() && i < roots.size(); ++i)
    unit.places.push_back(positions[roots[i]->serial]);
  return unit;
}

}  // namespace

std::vector<int> Unit::InOrder(std::vector<int> ids) const {
  std::ranges::stable_sort(ids, std::greater(), [&](int id) {
    return std::pair(axes.at(id).stride, axes.at(id).colour);
  });
  return ids;
}

Colours::Colours(const Program& program) : units(program.stages.size()) {
  std::vector<int> positions(program.builder->size());
  int entries = 0;
  const auto unit_of = [&](const Stage& stage, const Store* store) {
    Unit unit = UnitOf(stage, store, program, positions);
    entries += Count(unit.entries);
    if (entries > 2 * kMostNodes) {
      Refuse("kernel `{}` has over {} values, counting those of each output and reduction apart",
             program.name, 2 * kMostNodes);
    }
    return unit;
  };
  for (int id = 0; id < Count(program.stages); ++id) {
    const Stage& stage = program.stages[id];
    if (stage.IsTemporary()) units[id] = unit_of(stage, nullptr);
    for (const Store& store : stage.stores) units.push_back(unit_of(stage, &store));
  }
  for (const Param& param : program.params) {
    const uint64_t colour = Mix(static_cast<int>(param.type));
    params.push_back(param.constant ? Mix(colour, 1) : colour);
  }

  // Axes must be told apart once before that can tell parameters apart.
  size_t kinds = 0;
  for (int round = 0; round <= kMostRounds; ++round) {
    for (Unit& unit : units) Paint(unit);
    const size_t before = std::exchange(kinds, std::set(params.begin(), params.end()).size());
    if (round == kMostRounds || (round > 1 && kinds == before)) break;
    Refine();
  }
}

uint64_t Colours::RoleOf(Expr node, int position) const {
  if (node->op == Op::kAffine) return node->ints[position];
  if (node->op == Op::kRead && position + 1 < Count(node->args)) {
    const Unit& read = units[node->temporary()];
    return read.axes.at(read.stage->axes[position]).colour;
  }
  return TraitsOf(node->op).commutative || (node->op == Op::kFma && position < 2) ? 0 : position;
}

void Colours::Paint(Unit& unit) {
  if (unit.stage == nullptr) return;
  for (int i = 0; i < Count(unit.entries); ++i) {
    const Expr node = unit.entries[i].node;
    uint64_t own = 0;
    if (node->op == Op::kVar) own = unit.axes[node->var()].colour;
    if (node->op == Op::kSize) own = Mix(node->size());
    if (node->op == Op::kRead) own = units[node->temporary()].colour;
    if (node->op == Op::kLoad || node->op == Op::kScalar) own = params[node->buffer()];
    unit.entries[i].colour =
        Combine(node, own, [&](int arg) { return unit.entries[unit.Arg(i, arg)].colour; });
  }
  unit.colour = Mix(unit.entries[unit.value].colour, unit.entries[unit.index].colour);
  unit.colour += unit.store != nullptr ? Mix(params[unit.store->param])
                                       : Mix(static_cast<int>(unit.stage->reduction));
  for (const int axis : unit.stage->reduced) unit.colour += Mix(unit.axes[axis].colour);
  if (unit.stage->IsScan()) unit.colour += Mix(unit.axes[unit.stage->scanned].colour);
}

// A path's weight is the product of its steps', and a node's the sum over its paths. That is the
// same whether a value is shared or repeated, so repeated reductions keep one colour.
void Colours::Refine() {
  std::vector<uint64_t> uses(params.size());
  std::vector<uint64_t> unit_weights(units.size());
  for (int id = Count(units) - 1; id >= 0; --id) {
    Unit& unit = units[id];
    if (unit.stage == nullptr) continue;
    std::vector<uint64_t> weights(unit.entries.size());
    weights[unit.value] = Mix(unit.colour) | 1;
    if (unit.store != nullptr) {
      unit_weights[id] = 1;
      weights[unit.index] += Mix(unit.colour, 1);
      uses[unit.store->param] += unit.colour;
    }
    for (int i = Count(weights) - 1; i >= 0; --i) {
      const auto& [node, first_arg, colour] = unit.entries[i];
      for (int arg = 0; arg < Count(node->args); ++arg)
        weights[unit.args[first_arg + arg]] += weights[i] * (Mix(colour, RoleOf(node, arg)) | 1);
      if (node->op == Op::kVar) unit.axes[node->var()].colour = Mix(colour, weights[i]);
      if (node->op == Op::kRead) unit_weights[node->temporary()] += unit_weights[id] * weights[i];
      if (node->op == Op::kLoad || node->op == Op::kScalar)
        uses[node->buffer()] += unit_weights[id] * weights[i] * (colour | 1);
    }
  }
  for (size_t i = 0; i < params.size(); ++i) params[i] = Mix(params[i], uses[i]);
}

}  // namespace ugtune
