#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>

#include "base/util.h"
#include "ir/gradient/steps.h"

namespace ugtune::gradient {
namespace {

// What happens to a value if some number is added to each element of one temporary.
struct Response {
  enum class Kind { kNone, kAdds, kScales, kOther };
  Kind kind = Kind::kNone;
  double rate = 0;  // It gains rate * number, or is multiplied by exp(rate * number).
  // The indices of the element whose number that is, and then any factors of the number.
  std::vector<Expr> source;
};
using enum Response::Kind;

// A literal such as log2(e) has only an f32's digits.
constexpr double kRateTolerance = 1e-6;

class ShiftTracer {
 public:
  ShiftTracer(const Draft& draft, int shifted) : d_(draft), shifted_(shifted) {}

  Response Of(Expr node) {
    if (!node->reads_memory) return {};
    if (const auto found = known_.find(node); found != known_.end()) return found->second;
    const Response response = Derive(node);
    return known_[node] = response;
  }

 private:
  static Response Scaled(Response response, Response::Kind from, Response::Kind to, double times) {
    if (response.kind == kNone) return response;
    return response.kind == from ? Response{to, response.rate * times, response.source}
                                 : Response{kOther};
  }

  // Of a sum of values that gain, or a product of values that scale.
  static Response Combined(Response::Kind kind, Response a, Response b, double sign) {
    a = Scaled(a, kind, kind, 1);
    b = Scaled(b, kind, kind, sign);
    if (a.kind == kNone || b.kind == kNone) return a.kind == kNone ? b : a;
    if (a.kind != b.kind || a.source != b.source) return {kOther};
    a.rate += b.rate;
    return a.kind == kind && std::fabs(a.rate) < kRateTolerance * std::fabs(b.rate) ? Response()
                                                                                    : a;
  }

  static Response IfSame(const Response& a, const Response& b) {
    return Combined(a.kind, a, b, -1).kind == kNone && a.kind == b.kind ? a : Response{kOther};
  }

  Response OfRead(Expr read) {
    const int id = read->temporary();
    if (id < shifted_) return {};
    const Axes& axes = d_.kernel().statements[id].axes;
    Response response =
        id == shifted_ ? Response{kAdds, 1, d_.kernel().AxisValues(axes)} : Of(d_.ValueOf(id));
    if (response.kind != kNone && read->padded()) return {kOther};
    AxisValues values;
    for (int i = 0; i < Count(axes); ++i) values[axes[i]] = read->args[i];
    for (Expr& part : response.source) part = d_.Substituted(part, values);
    return response;
  }

  Response OfProduct(Expr node, Response a, Response b) {
    const bool divides = node->op == Op::kDiv;
    Expr factor = node->args[1];
    if (!divides && b.kind == kAdds) {
      std::swap(a, b);
      factor = node->args[0];
    }
    if (a.kind != kAdds || b.kind != kNone) return Combined(kScales, a, b, divides ? -1 : 1);
    if (factor->IsConst() && factor->real != 0 && std::isfinite(factor->real))
      return Scaled(a, kAdds, kAdds, divides ? 1 / factor->real : factor->real);
    a.source.push_back(divides ? d_.Div(d_.Number(1, factor->type), factor) : factor);
    return a;
  }

  static Response OfSelect(Expr node, const Response& a, const Response& b) {
    const auto absorbs = [](Expr fill, const Response& other) {
      return fill->IsConst() && (other.kind == kAdds ? std::isinf(fill->real) : fill->real == 0);
    };
    if (absorbs(node->args[2], a)) return a;
    return absorbs(node->args[1], b) ? b : IfSame(a, b);
  }

  Response Derive(Expr node) {
    const std::vector<Response> args = Map(node->args, [&](Expr arg) { return Of(arg); });
    if (std::ranges::all_of(args, [](const Response& arg) { return arg.kind == kNone; }))
      return node->op == Op::kRead ? OfRead(node) : Response();
    if (!IsFloat(node->type)) return {kOther};
    const Response& a = args[0];
    const Response& b = args.back();
    switch (node->op) {
      case Op::kCast: return a;
      case Op::kNeg: return a.kind == kAdds ? Scaled(a, kAdds, kAdds, -1) : a;
      case Op::kAdd:
      case Op::kSub:
        return a.kind == kScales ? IfSame(a, b)
                                 : Combined(kAdds, a, b, node->op == Op::kAdd ? 1 : -1);
      case Op::kMul:
      case Op::kDiv: return OfProduct(node, a, b);
      case Op::kExp: return Scaled(a, kAdds, kScales, 1);
      case Op::kExp2: return Scaled(a, kAdds, kScales, std::numbers::ln2);
      case Op::kLog: return Scaled(a, kScales, kAdds, 1);
      case Op::kLog2: return Scaled(a, kScales, kAdds, std::numbers::log2e);
      case Op::kSelect: return a.kind == kNone ? OfSelect(node, args[1], b) : Response{kOther};
      case Op::kReduce:
      case Op::kScan: {
        const auto moves = [&](Expr part) { return Intersects(part->vars, node->folded()); };
        if (node->reduction() != Op::kAdd || std::ranges::any_of(a.source, moves)) break;
        return Scaled(a, kScales, kScales, 1);
      }
      default: break;
    }
    return {kOther};
  }

  const Draft& d_;
  const int shifted_;
  absl::flat_hash_map<Expr, Response> known_;
};

bool IsExtreme(Expr value) {
  return value->op == Op::kReduce && IsFloat(value->type) &&
         (value->reduction() == Op::kMax || value->reduction() == Op::kMin);
}

// An extreme, or a function of one, such as guards against a row of -inf.
bool MayBeAShift(const Draft& draft, Expr value) {
  if (value->IsFold()) return IsExtreme(value);
  return std::ranges::any_of(NodesOf(Op::kRead, {value}), [&](Expr read) {
    return read->vars == value->vars && IsExtreme(draft.ValueOf(read->temporary()));
  });
}

}  // namespace

std::set<int> IdleShifts(const Draft& draft, const std::vector<Expr>& values) {
  std::set<int> idle;
  for (const int id : TemporariesUnder(draft, values)) {
    if (!IsFloat(draft.ValueOf(id)->type) || !MayBeAShift(draft, draft.ValueOf(id))) continue;
    ShiftTracer tracer(draft, id);
    if (std::ranges::all_of(values, [&](Expr value) { return tracer.Of(value).kind == kNone; }))
      idle.insert(id);
  }
  return idle;
}

}  // namespace ugtune::gradient
