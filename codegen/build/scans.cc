#include "codegen/build/scans.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <utility>

namespace ugtune {

Scans::Scans(const NestContext& context)
    : context_(context), nest_(context.nest()), b_(context.builder()) {
  const auto numbers_carried = [&](const PlacedFactor& f) { return nest_.NumbersCarried(f); };
  for (const ScanPlan& plan : nest_.scans) {
    const Stage& stage = context.program().stages[plan.stage];
    const DType type = stage.value->type;
    Scan& scan = scans_.emplace_back(
        Scan{&plan, FoldOperator(stage.reduction, type), b_.Identity(stage.reduction, type)});
    const auto carried_in = [&](const std::string& name, const Memory& memory) {
      if (memory.place == Place::kNowhere) return context.Registers(name, type, numbers_carried);
      return b_.Load(context.launch().BufferFor(memory), type, context.Number(numbers_carried));
    };
    scan.carried = carried_in("carried", plan.carried);
    if (plan.compensates) scan.lost = carried_in("lost", plan.lost);
    scan.own = context.Registers("own", type, &PlacedFactor::InRegisters);
    scan.total = scan.own;
  }
  for (const PlacedFactor& digit : std::views::reverse(nest_.factors)) {
    if (!digit.IsScannedTile()) continue;
    digit.role == Role::kVector && !context.gpu() ? ScanVector(digit) : ScanDigit(digit);
  }
}

Expr Scans::Fold(const Scan& scan, Expr earlier, Expr later) const {
  return earlier == scan.identity ? later : b_.Apply(scan.op, {later, earlier});
}

// Every thread must reach a shuffle, so these have no twin for whole tiles.
Assign Scans::Over(const FactorTest& tile, std::vector<Write> writes) const {
  Assign assign = context_.OverTile(std::move(writes), false);
  assign.splits_edges = false;
  for (const PlacedFactor& factor : nest_.factors) {
    if (tile(factor)) continue;
    std::erase(assign.unrolled, context_.Digit(factor));
    if (assign.lane == context_.Digit(factor)) assign.lane = nullptr;
  }
  return assign;
}

// In each round, the upper half of a group of lanes takes in the last of its lower half.
void Scans::ScanVector(const PlacedFactor& digit) {
  const Expr lane = context_.Digit(digit);
  const auto in_lane = [&](Expr load, Expr other) {
    return Substitution(b_, {{lane->var(), other}})(load);
  };
  for (int64_t half = 1; half < digit.size; half *= 2) {
    const Expr source = b_.Add(b_.Mul(b_.Div(lane, 2 * half), 2 * half), half - 1);
    const Expr is_lower = b_.Less(b_.Mod(lane, 2 * half), half);
    sweep_.emplace_back(Over(&PlacedFactor::InRegisters, Map(scans_, [&](const Scan& scan) {
      const Expr earlier = b_.Select(is_lower, scan.identity, in_lane(scan.own, source));
      return Into(b_, scan.own, Fold(scan, earlier, scan.own));
    })));
  }
  for (Scan& scan : scans_) scan.total = in_lane(scan.own, b_.Int(digit.size - 1));
}

void Scans::ScanDigit(const PlacedFactor& digit) {
  const auto is_left = [&](const PlacedFactor& f) {
    return f.InRegisters() && (!f.scanned || f.stride >= digit.stride);
  };
  const auto stays = [&](const PlacedFactor& f) { return is_left(f) && &f != &digit; };
  const Expr position = context_.Digit(digit);
  std::vector<Write> shares;
  std::vector<Write> writes;
  for (Scan& scan : scans_) {
    const DType type = scan.own->type;
    const Expr before = context_.Registers("before", type, is_left);
    Expr total = scan.identity;
    if (digit.InRegisters()) {
      for (const Digits& value : EachValueOf(b_, {position})) {
        Rewriter at = Substitution(b_, value);
        writes.push_back(Into(b_, at(before), total));
        total = Fold(scan, total, at(scan.total));
      }
    } else if (digit.role == Role::kLane) {
      Expr earlier = scan.identity;
      total = scan.total;
      for (int64_t half = 1; half < digit.size; half *= 2) {
        const Expr other = FromLane(b_, total, half * digit.thread_stride);
        const Expr is_lower = b_.Less(b_.Mod(position, 2 * half), half);
        earlier = b_.Select(is_lower, earlier, Fold(scan, earlier, other));
        total = Fold(scan, total, other);
      }
      writes.push_back(Into(b_, before, earlier));
    } else {
      const int buffer = context_.launch().BufferFor(scan.plan->warp_totals);
      const auto numbers = [&](const PlacedFactor& f) { return nest_.NumbersScannedWarps(f); };
      const auto share_of = [&](Expr warp) {
        return b_.Add(b_.Mul(warp, nest_.Size(numbers)), context_.Number(numbers));
      };
      const Expr leads = context_.IsLeader(
          [&](const PlacedFactor& f) { return f.scanned && f.stride < digit.stride; });
      shares.push_back({buffer, share_of(position), scan.total, leads});
      const Expr source = context_.launch().routine.NewVar("warp", digit.size);
      const Expr share = b_.Load(buffer, type, share_of(source));
      const Expr earlier = b_.Select(b_.Less(source, position), share, scan.identity);
      writes.push_back(Into(b_, before, b_.Reduce(scan.op, earlier, source)));
      total = b_.Reduce(scan.op, share, source);
    }
    scan.before.push_back(before);
    scan.total = context_.Registers("total", type, stays);
    writes.push_back(Into(b_, scan.total, total));
  }
  if (!shares.empty()) sweep_.emplace_back(Over(stays, shares));
  sweep_.emplace_back(Over(stays, writes));
}

Block Scans::Take(const std::vector<Expr>& terms) const {
  std::vector<Write> writes;
  for (const Scan& scan : scans_) {
    // Through the operator, since `min` and `max` ignore a NaN.
    const Expr term = b_.Apply(scan.op, {terms[writes.size()], scan.identity});
    writes.push_back(Into(b_, scan.own, term));
  }
  Block block = {context_.OverTile(writes, false)};
  Append(block, sweep_);
  return block;
}

Assign Scans::OverCarried(std::vector<Write> writes) const {
  return Over([](const PlacedFactor& f) { return !f.scanned; }, std::move(writes));
}

// Kahan's sum. On AVX2 it beats a sum in f64, whose vectors take two registers each.
Assign Scans::Carry() const {
  std::vector<Write> writes;
  for (const Scan& scan : scans_) {
    const Expr added = scan.lost == nullptr ? scan.total : b_.Add(scan.total, scan.lost);
    const Expr next = b_.Apply(scan.op, {added, scan.carried});
    writes.push_back(Into(b_, scan.carried, next));
    if (scan.lost == nullptr) continue;
    // An infinite sum loses nothing, and must not turn into NaN.
    const Expr lost = b_.Sub(added, b_.Sub(next, scan.carried));
    const Expr finite = b_.Less(b_.Apply(Op::kAbs, {lost}), b_.Real(INFINITY, lost->type));
    writes.push_back(Into(b_, scan.lost, b_.Select(finite, lost, scan.identity)));
  }
  return OverCarried(std::move(writes));
}

// Their totals go through the same statements as terms do, a tile at a time.
Block Scans::TakeEarlierParts() const {
  const int64_t tile = nest_.Size(&PlacedFactor::IsScannedTile);
  const Expr own = context_.Number(&PlacedFactor::IsScannedGrid);
  const Expr step = context_.launch().routine.NewVar(
      "parts", CeilDiv(nest_.Size(&PlacedFactor::IsScannedGrid), tile));
  const Expr part = b_.Add(b_.Mul(step, tile), context_.Number(&PlacedFactor::IsScannedTile));
  const Expr is_earlier = b_.Less(part, own);
  Block block = Take(Map(scans_, [&](const Scan& scan) {
    const int totals = scan.plan->totals;
    const Expr mask = b_.And(context_.GuardOf(context_.program().stages[totals].axes), is_earlier);
    const Expr total =
        b_.Load(context_.PartsOf(totals), scan.own->type, context_.PartElement(totals, part), mask);
    return b_.Select(is_earlier, total, scan.identity);
  }));
  block.emplace_back(Carry());
  if (step->IsConst()) return block;
  return {For{step, b_.Int(0), b_.Add(b_.Div(own, tile), 1), false, std::move(block)}};
}

Block Scans::Start() const {
  std::vector<Write> identities;
  for (const Scan& scan : scans_) {
    identities.push_back(Into(b_, scan.carried, scan.identity));
    if (scan.lost != nullptr) identities.push_back(Into(b_, scan.lost, scan.identity));
  }
  Block block = {OverCarried(std::move(identities))};
  if (scans_[0].plan->totals >= 0) Append(block, TakeEarlierParts());
  for (const PlacedFactor& f : std::views::reverse(nest_.factors)) {
    if (!f.IsSerial() || !nest_.NumbersCarried(f)) continue;
    const auto [begin, end] = context_.StepsOf(f);
    block = {For{context_.Digit(f), begin, end, false, std::move(block)}};
  }
  return block;
}

Block Scans::Step(Block results) const {
  Block block = Take(Map(scans_, [&](const Scan& scan) {
    const Stage& stage = context_.program().stages[scan.plan->stage];
    const Expr term = context_.ValueAt(context_.point(), stage.value);
    // Padding at the end comes after every result, so it may hold anything.
    if (nest_.DomainOf({stage.scanned}).early == nullptr) return term;
    return b_.Select(context_.GuardOf({stage.scanned}), term, scan.identity);
  }));
  Append(block, std::move(results));
  block.emplace_back(Carry());
  return block;
}

Expr Scans::Result(int stage) const {
  const Scan& scan =
      *std::ranges::find(scans_, stage, [](const Scan& known) { return known.plan->stage; });
  Expr earlier = scan.carried;
  for (const Expr before : std::views::reverse(scan.before)) earlier = Fold(scan, earlier, before);
  return Fold(scan, earlier, scan.own);
}

}  // namespace ugtune
