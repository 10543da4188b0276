#include "ir/reference/scattered_output.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/util.h"

namespace ugtune {
namespace {

// Of an integer, some of whose terms are in doubt. With more, anything is allowed.
constexpr size_t kMostTotals = 64;

// A sum that may round each of its terms and partial sums to 16 bits, as a GPU's atomics do.
class NarrowSum {
 public:
  void Add(const Bounded& term) {
    magnitude_ += std::fabs(term.real) + term.error;
    terms_ += term.real != 0 || term.error != 0 ? 1 : 0;
    all_integers_ &= term.error == 0 && std::trunc(term.real) == term.real;
  }

  // `sum` is the total in f32.
  Bounded Widen(DType type, Bounded sum) const {
    const double roundoff = type == DType::kF16 ? 0x1p-11 : 0x1p-8;
    if (all_integers_ && magnitude_ * roundoff <= 1) return sum;
    const double half_a_subnormal = type == DType::kF16 ? 0x1p-25 : SmallestNormal(type);
    const double error = std::expm1((terms_ + 1) * roundoff) * magnitude_;
    sum.error += magnitude_ + error <= LargestFinite(type) ? error + 2 * terms_ * half_a_subnormal
                                                           : INFINITY;
    return sum;
  }

 private:
  double magnitude_ = 0;
  double terms_ = 0;
  bool all_integers_ = true;
};

}  // namespace

ScatteredOutput::ScatteredOutput(Reference& reference, int param)
    : param_(param), type_(reference.kernel_.params[param].type) {
  for (const Statement& statement : reference.kernel_.statements) {
    if (statement.output != param || !statement.scatters || !statement.WritesAny()) continue;
    statements_.emplace_back(reference, statement);
    const SumRules::Sum sum = reference.rules_->OfTerms(statement.value);
    sum_.masked |= sum.masked;
    sum_.depth.each = std::max(sum_.depth.each, sum.depth.each);
  }
}

void ScatteredOutput::ForEachTerm(Reference& reference, int64_t element, bool added,
                                  const std::function<void(const Bounded&, bool)>& visit) const {
  for (const ScatterTerms& terms : statements_) {
    if (terms.statement().adds == added) terms.ForEachTerm(reference, element, visit);
  }
}

Bounded ScatteredOutput::Start(Reference& reference, int64_t element) const {
  if (reference.kernel_.params[param_].input) return reference.Input(param_, element);
  for (const Statement& statement : reference.kernel_.statements) {
    if (statement.output != param_ || statement.scatters) continue;
    if (const auto point = statement.written.PointOf(element))
      return reference.Evaluate(statement, *point);
  }
  return {.error = INFINITY};
}

std::vector<Bounded> ScatteredOutput::Stores(Reference& reference, int64_t element) const {
  std::vector<Bounded> values;
  bool surely_written = false;
  ForEachTerm(reference, element, false, [&](const Bounded& term, bool sure) {
    values.push_back(Reference::AsStored(type_, term));
    surely_written |= sure;
  });
  if (values.empty() || surely_written) return values;
  values.push_back(Start(reference, element));
  return values;
}

std::vector<Bounded> ScatteredOutput::IntegerSums(Reference& reference, int64_t element) const {
  const auto add = [&](int64_t a, int64_t b) { return EvaluateInt(Op::kAdd, type_, a, b); };
  const Bounded start = Start(reference, element);
  int64_t total = start.integer;
  std::set<int64_t> extras = {0};
  bool any = false;
  bool known = start.error == 0;
  ForEachTerm(reference, element, true, [&](const Bounded& term, bool sure) {
    any = true;
    known &= term.error == 0 && extras.size() <= kMostTotals;
    if (sure) {
      total = add(total, term.integer);
    } else if (known) {
      for (const int64_t extra : std::set(extras)) extras.insert(add(extra, term.integer));
    }
  });
  if (!any) return {};
  if (!known) return {{.error = INFINITY}};
  return Map(extras, [&](int64_t extra) { return Bounded{.integer = add(total, extra)}; });
}

std::vector<Bounded> ScatteredOutput::FloatSum(Reference& reference, int64_t element) const {
  const bool narrowed = reference.tf32_ && ComputeType(type_) == DType::kF32;
  BoundedFold fold(Op::kAdd, type_, sum_.depth);
  NarrowSum narrow;
  const auto add = [&](const Bounded& term) {
    fold.Add(term);
    narrow.Add(term);
  };
  add(Start(reference, element));
  bool any = false;
  ForEachTerm(reference, element, true, [&](Bounded term, bool sure) {
    any = true;
    if (!term.IsFinite() && (sum_.masked || !sure)) return add({.error = INFINITY});
    if (narrowed) term = WithTf32Error(term);
    add(sure ? term
             : Bounded{.real = term.real / 2, .error = std::fabs(term.real) / 2 + term.error});
  });
  if (!any) return {};
  return {IsNarrowFloat(type_) ? narrow.Widen(type_, fold.Result()) : fold.Result()};
}

std::vector<Bounded> ScatteredOutput::Outcomes(Reference& reference, int64_t element) const {
  // Terms that are added never meet those that are stored.
  std::vector<Bounded> values = Stores(reference, element);
  if (!values.empty()) return values;
  return IsFloat(type_) ? FloatSum(reference, element) : IntegerSums(reference, element);
}

}  // namespace ugtune
