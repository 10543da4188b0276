#include "ir/ug/scatters.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "base/util.h"
#include "ir/ug/folds.h"

namespace ugtune::ug {
namespace {

// The store's index, or where it does not run a negative one, which a scatter skips. In
// `row * width + column` just the row changes, so that the columns still show.
Expr NegativeWhereSkipped(Builder& b, const Access& store) {
  const auto [row, width] = std::ranges::max(
      Linear::Of(store.index).terms, {},
      [](const auto& term) { return std::pair(term.first->reads_memory, term.second); });
  const Expr rest = b.Sub(store.index, b.Mul(row, width));
  if (width <= 0 || !rest->range.Within({0, width - 1}))
    return b.Select(store.guard, store.index, b.Int(-1));
  return b.Add(b.Mul(b.Select(store.guard, row, b.Int(-1)), width), rest);
}

}  // namespace

std::map<int, Expr> ScattersInto(Trace& trace, int argument) {
  std::vector<int> own;
  std::vector<Expr> used;
  for (int i = 0; i < Count(trace.accesses); ++i) {
    const Access& access = trace.accesses[i];
    Append(used, {access.index, access.guard});
    if (access.memory == argument) {
      own.push_back(i);
    } else if (access.value != nullptr) {
      used.push_back(access.value);
    }
  }
  if (own.size() == 1 && trace.accesses[own[0]].value != nullptr) return {{own[0], nullptr}};
  if (own.size() % 2 != 0) return {};
  std::map<int, Expr> terms;
  for (size_t i = 0; i < own.size(); i += 2) {
    const std::optional<Fold> fold = FoldInMemory(trace, own[i], own[i + 1]);
    if (!fold || fold->op != Op::kAdd) return {};
    used.push_back(terms[own[i + 1]] = fold->term);
  }
  const auto reads_it = [&](Expr read) {
    return trace.accesses[read->temporary()].memory == argument;
  };
  return std::ranges::any_of(NodesOf(Op::kRead, used), reads_it) ? std::map<int, Expr>() : terms;
}

Draft::Output ScatterOutput(Trace& trace, const Access& store, Interval span, bool adds) {
  Builder& b = trace.builder;
  Draft::Output output = {.param = store.memory, .value = store.value, .adds = adds};
  if (store.index->reads_memory) {
    output.scattered_to = NegativeWhereSkipped(b, store);
  } else {
    output.scattered_to = b.Min(b.Max(store.index, b.Int(span.min)), b.Int(span.max));
    output.value = b.Select(store.guard, store.value, b.Number(0, store.value->type));
  }
  for (const int id : trace.VarsOf(store)) {
    const Expr var = trace.Var(id);
    if (output.scattered_to->Uses(var)) {
      output.vars.push_back(var);
      output.written.extents.push_back(var->extent());
    } else if (adds) {
      output.value = trace.Reduce(Op::kAdd, output.value, {var});
    } else {
      output.value = Substitution(b, {{id, b.Int(var->extent() - 1)}})(output.value);
    }
  }
  output.written.strides.resize(output.vars.size());
  return output;
}

Access AtAnyData(Trace& trace, Access access) {
  Builder& b = trace.builder;
  for (const auto& [term, stride] : Linear::Of(access.index).terms) {
    const Expr any = term->reads_memory ? trace.LoopOverValues(term, access) : nullptr;
    if (any != nullptr) access.index = b.Add(access.index, b.Mul(b.Sub(any, term), stride));
  }
  return access;
}

}  // namespace ugtune::ug
