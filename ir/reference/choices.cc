// Integers that inexact floats choose: an argmax, a truncation or a comparison may go several ways.
#include <algorithm>
#include <cmath>
#include <utility>

#include "base/util.h"
#include "ir/reference/reference.h"

namespace ugtune {
namespace {

// With more ways than these, anything is allowed.
constexpr int kMostWays = 256;
constexpr int64_t kContestedInAPiece = 8192;
constexpr Bounded kAnyInteger = {.error = INFINITY};

// The terms that may be the first of the greatest.
class Contest {
 public:
  struct Entry {
    int64_t position = 0;
    // A long double holds every i64.
    long double low = -INFINITY;
    long double high = -INFINITY;
  };

  // For an argmin, terms are negated. A NaN counts as the least of all.
  static Entry EntryOf(Expr node, int64_t position, const Bounded& term) {
    if (std::isinf(term.error)) return {.position = position, .high = INFINITY};
    if (std::isnan(term.real)) return {.position = position};
    long double value = term.real;
    if (!IsFloat(node->args[0]->type)) value = term.integer;
    if (node->reduction() == Op::kMin) value = -value;
    return {position, value - term.error, value + term.error};
  }

  // In the order of their positions.
  void Add(const Entry& entry) {
    if (!entries_.empty() && entry.high <= surely_reached_) return;
    surely_reached_ = std::max(surely_reached_, entry.low);
    entries_.push_back(entry);
    if (entries_.size() >= 2 * standing_ + 8) Standing();
  }

  const std::vector<Entry>& Standing() {
    std::erase_if(entries_, [&](const Entry& entry) { return entry.high < surely_reached_; });
    standing_ = entries_.size();
    return entries_;
  }

 private:
  std::vector<Entry> entries_;
  size_t standing_ = 0;
  long double surely_reached_ = -INFINITY;
};

bool IsChoice(Expr node) {
  return node->op == Op::kArgReduce || ((node->op == Op::kCast || IsComparison(node->op)) &&
                                        IsFloat(node->args[0]->type) && !IsFloat(node->type));
}

}  // namespace

const Reference::Column& Reference::Winners(Expr node, const std::vector<int64_t>& point) {
  const int64_t flat = FlatPoint(node, point);
  if (const Column* known = Recall(&Reference::winners_, node, flat)) return *known;
  const Terms terms = TermsAt(node, point);
  const int64_t count = Product(terms.extents);
  std::vector<Contest> heats(CeilDiv(count, kContestedInAPiece));
  InPieces(count, kContestedInAPiece, [&](Reference& reference, int64_t first, int64_t length) {
    Contest& heat = heats[first / kContestedInAPiece];
    for (int64_t start = first; start < first + length; start += kBatchPoints) {
      const int64_t rows = std::min(kBatchPoints, first + length - start);
      Batch batch = reference.BatchOf(terms, start, rows);
      const Column& values = reference.Values(node->args[0], batch);
      for (int64_t row = 0; row < rows; ++row)
        heat.Add(Contest::EntryOf(node, start + row, Row(values, row)));
    }
    reference.work_ += length;
  });
  Contest all;
  for (Contest& heat : heats) {
    for (const Contest::Entry& entry : heat.Standing()) all.Add(entry);
  }
  Column winners = Map(all.Standing(), [](const Contest::Entry& entry) {
    return Bounded{.integer = entry.position};
  });
  if (winners.empty()) winners.emplace_back();
  return winners_[node][flat] = Count(winners) > kMostWays ? Column{kAnyInteger} : winners;
}

Reference::Column Reference::WaysOf(Expr choice, Batch& batch) {
  if (choice->op == Op::kArgReduce)
    return Winners(choice, Map(choice->vars, [&](int axis) { return batch.axes[axis][0]; }));
  if (choice->type == DType::kBool) return {{.integer = 0}, {.integer = 1}};
  const Bounded value = Deciding(choice->args[0], batch)[0];
  if (!value.IsFinite()) return {kAnyInteger};
  const int64_t least = Saturate(value.real - value.error, choice->type);
  const __int128 span = __int128{Saturate(value.real + value.error, choice->type)} - least;
  if (span >= kMostWays) return {kAnyInteger};
  Column ways;
  for (int64_t step = 0; step <= span; ++step) ways.push_back({.integer = least + step});
  return ways;
}

void Reference::Explore(Expr node, Batch chosen, Column& found) {
  Batch batch = chosen;
  const Bounded value = Values(node, batch)[0];
  // The earliest, since later ones may only follow from it.
  Expr open = nullptr;
  for (const auto& [part, column] : batch.known) {
    if (IsChoice(part) && column[0].error != 0 && !chosen.known.contains(part) &&
        (open == nullptr || part->serial < open->serial))
      open = part;
  }
  if (!std::isinf(value.error) || open == nullptr || Count(found) > kMostWays)
    return found.push_back(value);
  for (const Bounded& way : WaysOf(open, batch)) {
    chosen.known[open] = {way};
    Explore(node, chosen, found);
    if (std::isinf(found.back().error)) return;
  }
}

std::vector<Bounded> Reference::Outcomes(const Statement& statement,
                                         const std::vector<int64_t>& point) {
  const Bounded value = Evaluate(statement, point);
  if (!std::isinf(value.error) || !rules_->HasArgmax()) return {value};
  Column found;
  Explore(statement.value, BatchAt(statement.axes, point), found);
  for (Bounded& outcome : found) outcome = AsStored(statement.value->type, outcome);
  return found;
}

}  // namespace ugtune
