// Gradients against finite differences of the reference, and against values worked out by hand.
#include "ir/gradient/gradient.h"

#include <fmt/format.h>

#include <cmath>
#include <numeric>
#include <random>

#include "base/util.h"
#include "codegen/plan/plan.h"
#include "ir/canonical/program.h"
#include "ir/kernel/sizes.h"
#include "ir/kernel/uncut.h"
#include "ir/reference/reference.h"
#include "ir/reference/scattered_output.h"
#include "search/space/space.h"
#include "tests/support/random_differentiable_kernel.h"
#include "tests/support/support.h"

namespace ugtune::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::Pointwise;

using Arrays = std::map<std::string, std::vector<double>>;

// The outputs, by the reference. `given` has the inputs of a kernel of fixed sizes. What is less
// sure than `most_error` is NaN.
Arrays ReferenceOutputs(const Kernel& kernel, const Arrays& given, double most_error = INFINITY) {
  std::vector<std::vector<char>> buffers;
  for (const Param& param : kernel.params) {
    std::vector<char>& buffer = buffers.emplace_back(param.bytes());
    for (int64_t i = 0; param.input && i < param.elements(); ++i) {
      const double value = given.at(param.name).at(i);
      IsFloat(param.type) ? StoreReal(buffer.data(), i, param.type, value)
                          : StoreInt(buffer.data(), i, param.type, static_cast<int64_t>(value));
    }
  }
  Reference reference(kernel, Map(buffers, [](auto& b) -> const void* { return b.data(); }));
  Arrays outputs;
  for (int id = 0; id < Count(kernel.params); ++id) {
    const Param& param = kernel.params[id];
    if (!param.output) continue;
    std::vector<double>& values = outputs[param.name] =
        param.input ? given.at(param.name) : std::vector<double>(param.elements());
    const auto number = [&](const Bounded& value) {
      if (value.error > most_error) return std::nan("");
      return IsFloat(param.type) ? value.real : static_cast<double>(value.integer);
    };
    for (const Statement& store : kernel.statements) {
      for (int64_t i = 0; store.output == id && !store.scatters && i < store.written.count(); ++i) {
        const std::vector<int64_t> point = PointAt(store.written.extents, i);
        values[store.written.ElementAt(point)] = number(reference.Evaluate(store, point));
      }
    }
    const ScatteredOutput scattered(reference, id);
    for (int i = 0; !scattered.statements().empty() && i < Count(values); ++i) {
      for (const Bounded& value : scattered.Outcomes(reference, i)) values[i] = number(value);
    }
  }
  return outputs;
}

// The outputs, in plain doubles. The reference cannot tell if a term equals its inexact maximum.
class PlainInterpreter {
 public:
  PlainInterpreter(const Kernel& kernel, const Arrays& given) : kernel_(kernel), given_(given) {}

  const std::vector<double>& Output(int id) {
    if (outputs_.contains(id)) return outputs_[id];
    const Param& param = kernel_.params[id];
    std::vector<double> values =
        param.input ? given_.at(param.name) : std::vector<double>(param.elements());
    std::vector<Statement> stores =
        Filter(kernel_.statements, [&](const Statement& s) { return s.output == id; });
    std::ranges::stable_sort(stores, {}, &Statement::adds);
    for (const Statement& store : stores) {
      for (const Point& point : PointsOver(store.axes, {})) {
        const int64_t at = ElementOf(store.indices, param.shape, point);
        if (at >= 0) values[at] = (store.adds ? values[at] : 0) + At(store.value, point);
      }
    }
    return outputs_[id] = values;
  }

 private:
  using Point = std::map<int, int64_t>;

  std::vector<Point> PointsOver(const std::vector<int>& axes, const Point& outer) const {
    std::vector<Point> points(Product(kernel_.Extents(axes)), outer);
    for (int n = 0; n < Count(points); ++n) {
      const std::vector<int64_t> values = PointAt(kernel_.Extents(axes), n);
      for (int i = 0; i < Count(axes); ++i) points[n][axes[i]] = values[i];
    }
    return points;
  }

  int64_t ElementOf(const std::vector<Expr>& indices, const std::vector<int64_t>& shape,
                    const Point& point) {
    int64_t element = 0;
    for (int i = 0; i < Count(shape); ++i) {
      const auto index = static_cast<int64_t>(At(indices[i], point));
      if (index < 0 || index >= shape[i]) return -1;
      element = element * shape[i] + index;
    }
    return element;
  }

  double Access(Expr node, const Point& point) {
    const int64_t element = ElementOf(node->args, kernel_.ShapeOf(node), point);
    if (element < 0) return At(node->args.back(), point);
    if (IsFinalRead(node)) return Output(node->buffer())[element];
    if (node->op == Op::kLoad) return given_.at(kernel_.params[node->buffer()].name)[element];
    const Statement& temporary = kernel_.statements[node->temporary()];
    Point inner;
    for (int i = 0; i < Count(temporary.axes); ++i)
      inner[temporary.axes[i]] = static_cast<int64_t>(At(node->args[i], point));
    return At(temporary.value, inner);
  }

  double Fold(Expr node, const Point& point) {
    std::vector<Point> points = PointsOver(node->folded(), point);
    if (node->op == Op::kScan) points.resize(point.at(node->folded()[0]) + 1);
    double total = RealIdentity(node->reduction());
    for (const Point& each : points)
      total = EvaluateReal(node->reduction(), total, At(node->args[0], each));
    return total;
  }

  double Compute(Expr node, const Point& point) {
    if (node->IsAccess()) return Access(node, point);
    if (node->IsFold()) return Fold(node, point);
    if (node->op == Op::kScalar) return given_.at(kernel_.params[node->buffer()].name)[0];
    const double a = At(node->args[0], point);
    if (node->op == Op::kCast) return IsFloat(node->type) ? a : std::trunc(a);
    if (node->op == Op::kSelect) return At(node->args[a != 0 ? 1 : 2], point);
    const double b = At(node->args.back(), point);
    if (IsFloat(node->args[0]->type)) return EvaluateReal(node->op, a, b);
    return static_cast<double>(
        EvaluateInt(node->op, node->args[0]->type, std::llround(a), std::llround(b)));
  }

  double At(Expr node, const Point& point) {
    if (node->IsConst())
      return IsFloat(node->type) ? node->real : static_cast<double>(node->integer);
    if (node->op == Op::kVar) return static_cast<double>(point.at(node->var()));
    int64_t flat = 0;
    for (const int axis : node->vars) flat = flat * kernel_.axes[axis].extent + point.at(axis);
    if (const auto found = known_.find({node, flat}); found != known_.end()) return found->second;
    const double value = Compute(node, point);
    return known_[{node, flat}] = value;
  }

  const Kernel& kernel_;
  const Arrays& given_;
  std::map<int, std::vector<double>> outputs_;
  std::map<std::pair<Expr, int64_t>, double> known_;
};

Arrays PlainOutputs(const Kernel& kernel, const Arrays& given) {
  PlainInterpreter interpreter(kernel, given);
  Arrays outputs;
  for (int id = 0; id < Count(kernel.params); ++id) {
    if (kernel.params[id].output) outputs[kernel.params[id].name] = interpreter.Output(id);
  }
  return outputs;
}

// The reference's, wherever it is sure.
Arrays SureOutputs(const Kernel& kernel, const Arrays& given) {
  Arrays outputs = ReferenceOutputs(kernel, given, 1e-9);
  for (const auto& [_, values] : outputs) {
    if (std::ranges::any_of(values, [](double value) { return std::isnan(value); }))
      return PlainOutputs(kernel, given);
  }
  return outputs;
}

void DrawMissingInputs(const Kernel& kernel, std::mt19937& random, Arrays& arrays) {
  for (const Param& param : kernel.params) {
    if (!param.input || arrays.contains(param.name)) continue;
    for (double& value : arrays[param.name] = std::vector<double>(param.elements())) {
      value = param.low + (param.high - param.low) * std::ldexp(random(), -32);
      if (!IsFloat(param.type)) value = std::floor(value);
    }
  }
}

double InnerProduct(const std::vector<double>& a, const std::vector<double>& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

// Along one random direction for each input, and the same whether it saves or not.
void ExpectGradientRight(const Kernel& whole, int seed,
                         decltype(&PlainOutputs) outputs_of = SureOutputs) {
  std::mt19937 random(seed);
  const auto sizes = Map(whole.sizes, [&](const Size& size) {
    return size.least + static_cast<int64_t>(random() % (size.most - size.least + 1));
  });
  const Gradient gradient = Differentiate(whole);
  SCOPED_TRACE(PrintKernel(whole) + PrintKernel(gradient.backward));
  const Kernel kernel = AtSizes(whole, sizes);
  const Kernel backward = AtSizes(gradient.backward, sizes);
  Arrays inputs;
  DrawMissingInputs(backward, random, inputs);
  const Arrays found = PlainOutputs(backward, inputs);
  for (const Param& input : kernel.params) {
    if (!input.input || !gradient.gradients.contains(input.name)) continue;
    Arrays direction;
    DrawMissingInputs(kernel, random, direction);
    const auto loss = [&](double step) {
      Arrays moved = inputs;
      for (int i = 0; i < input.elements(); ++i)
        moved[input.name][i] += step * direction[input.name][i];
      double total = 0;
      for (const auto& [name, values] : outputs_of(kernel, moved)) {
        if (gradient.gradients.contains(name))
          total += InnerProduct(values, inputs.at(gradient.gradients.at(name)));
      }
      return total;
    };
    const double slope = (loss(1e-7) - loss(-1e-7)) / 2e-7;
    EXPECT_NEAR(InnerProduct(found.at(gradient.gradients.at(input.name)), direction[input.name]),
                slope, 2e-5 * (1 + std::fabs(slope)))
        << input.name;
  }

  const Gradient saving = Differentiate(whole, {.save = true});
  SCOPED_TRACE(PrintKernel(saving.forward.value_or(whole)) + PrintKernel(saving.backward));
  const Arrays expected = outputs_of(kernel, inputs);
  const Arrays results =
      saving.forward ? PlainOutputs(AtSizes(*saving.forward, sizes), inputs) : expected;
  const auto is_near = ::testing::DoubleNear(1e-8);
  for (const auto& [name, values] : expected)
    EXPECT_THAT(results.at(name), Pointwise(is_near, values)) << name;
  Arrays taken = inputs;
  for (const std::string& name : saving.saved) taken[name] = results.at(name);
  for (const auto& [name, own] : saving.gradients) {
    if (inputs.contains(gradient.gradients.at(name)))
      taken[own] = inputs.at(gradient.gradients.at(name));
  }
  const Arrays again = PlainOutputs(AtSizes(saving.backward, sizes), taken);
  for (const auto& [name, own] : saving.gradients) {
    if (!again.contains(own)) continue;
    EXPECT_THAT(again.at(own), Pointwise(is_near, found.at(gradient.gradients.at(name)))) << own;
  }
}

TEST(GradientTest, RandomKernelsMatchFiniteDifferences) {
  for (int seed = 0; seed < PropertyRuns(150) && !HasFailure(); ++seed) {
    SCOPED_TRACE(RandomDifferentiableKernel(seed));
    const Kernel kernel = Parse(RandomDifferentiableKernel(seed));
    ExpectGradientRight(kernel, seed);
    if (seed % 5 == 0) ExpectGradientRight(Differentiate(kernel).backward, seed, PlainOutputs);
  }
}

TEST(GradientTest, RandomGradientsAreRightOnTheCpuAndInTheEmulator) {
  for (int seed = 0; seed < PropertyRuns(4); ++seed) {
    const Kernel backward = Differentiate(Parse(RandomDifferentiableKernel(seed))).backward;
    SCOPED_TRACE(PrintKernel(backward));
    ExpectScheduleRight(backward, seed % 2 == 0 ? RunnableCpuTargets()[0] : Target::Named("sm_90"));
  }
}

Kernel InF64(const Kernel& kernel) {
  std::string text = PrintKernel(kernel);
  for (const std::string type : {"bf16", "f16", "f32"}) {
    for (size_t at = 0; (at = text.find(type, at)) != std::string::npos;)
      text.replace(at, type.size(), "f64");
  }
  return Parse(text);
}

TEST(GradientTest, SoftmaxesMatchFiniteDifferencesTwiceOver) {
  for (const Kernel& kernel :
       {Workload("attention", {{"H", 1}, {"T", 5}, {"D", 2}}),
        Workload("softmax", {{"R", 2}, {"C", 5}}), Workload("cross_entropy", {{"T", 3}, {"V", 5}}),
        Workload("layernorm", {{"T", 2}, {"D", 5}})}) {
    ExpectGradientRight(InF64(kernel), 1);
    ExpectGradientRight(Differentiate(InF64(kernel)).backward, 2, PlainOutputs);
  }
}

// Of the sum of y, for x: f32[N].
std::vector<double> GradientAt(const std::string& body, const std::vector<double>& x) {
  const Kernel backward =
      Differentiate(Parse(fmt::format("kernel k(x: f32[{0}]) -> (y: f32[{0}]) {{\n"
                                      "axis i: {0}, j: {0}\n{1}\n}}",
                                      x.size(), body)))
          .backward;
  return ReferenceOutputs(backward, {{"x", x}, {"d_y", std::vector(x.size(), 1.0)}}).at("d_x");
}

TEST(GradientTest, TiesAndKinksFollowPyTorch) {
  EXPECT_THAT(GradientAt("y[i] = abs(x[i])", {-1, 0, 2}), ElementsAre(-1, 0, 1));
  EXPECT_THAT(GradientAt("y[i] = max(x[i], 0)", {-1, 0, 2}), ElementsAre(0, 0, 1));
  EXPECT_THAT(GradientAt("y[i] = min(x[i], 2)", {-1, 3, 2}), ElementsAre(1, 0, 0));
  EXPECT_THAT(GradientAt("y[i] = maximum(x[i], 0)", {-1, 0, 2}), ElementsAre(0, 0.5, 1));
  EXPECT_THAT(GradientAt("y[0] = max(x[0], x[1])", {1, 1}), ElementsAre(0.5, 0.5));
  EXPECT_THAT(GradientAt("y[0] = max(x[0], x[1])", {NAN, 1}), ElementsAre(0, 1));
  EXPECT_THAT(GradientAt("y[0] = max[i](x[i])", {3, 1, 3}), ElementsAre(0.5, 0, 0.5));
  EXPECT_THAT(GradientAt("y[i] = cummax[i](x[i])", {1, 1, 0, 1}), ElementsAre(1, 2, 0, 1));
  EXPECT_THAT(GradientAt("y[0] = prod[i](x[i])", {2, 0, 3}), ElementsAre(0, 6, 0));
  EXPECT_THAT(GradientAt("y[0] = prod[i](x[i])", {0, 0, 3}), ElementsAre(0, 0, 0));
  EXPECT_THAT(GradientAt("y[i] = cumprod[i](x[i])", {2, 0, 3, 0}), ElementsAre(1, 8, 0, 0));
  EXPECT_THAT(GradientAt("y[0] = pow(x[0], x[1])", {0, 0}), ElementsAre(0, 0));
  EXPECT_THAT(GradientAt("y[0] = atan2(x[0], x[1])", {0, 0}), ElementsAre(0, 0));
  EXPECT_THAT(GradientAt("y[i] = round(x[i]) + f32(i32(x[i]))", {0.5}), ElementsAre(0));
  EXPECT_THAT(GradientAt("y[i] = f32(bf16(x[i]))", {0.3}), ElementsAre(1));
  EXPECT_THAT(GradientAt("y[i] = x[argmax[j](x[j])]", {1, 5, 5}), ElementsAre(0, 3, 0));
}

TEST(GradientTest, WhatWasNotSelectedLeaksNoNan) {
  EXPECT_THAT(GradientAt("y[i] = select(x[i] > 0, sqrt(x[i]), x[i])", {-1, 0, 4}),
              ElementsAre(1, 1, 0.25));
  EXPECT_THAT(GradientAt("t[i] = log(x[i])\ny[i] = select(x[i] > 0, 2 * t[i], 0)", {0, 2}),
              ElementsAre(0, 1));
  EXPECT_THAT(GradientAt("y[i] = max(log(x[i]), -100)", {0, 2}), ElementsAre(0, 0.5));
  EXPECT_THAT(GradientAt("t[i] = log(x[i])\ny[i] = pad(t[i + 1], 0)", {0, 2}), ElementsAre(0, 0.5));
  EXPECT_THAT(GradientAt("y[i] = sum[j](select(x[j] > f32(i), sqrt(x[j]), 0))", {-1, 4}),
              ElementsAre(0, 0.5));
  EXPECT_THAT(GradientAt("y[i] = select(x[i] > 0, sum[j](log(x[i]) * f32(j) * x[1]), 0)", {-1, 1}),
              ElementsAre(0, 1));
  EXPECT_THAT(GradientAt("y[i] = select(i < 1, cumsum[i](sqrt(x[i])), 0)", {4, -1}),
              ElementsAre(0.25, 0));
  EXPECT_THAT(GradientAt("y[i] = x[i] / (1 + exp(-x[i]))", {-1000, 1000}), ElementsAre(0, 1));
}

TEST(GradientTest, RowsAndSlotsThatAreMaskedOutMayHoldNan) {
  const Kernel rows =
      Parse(R"(kernel k(keep: bool[2], x: f32[2, 1], w: f32[2, 1]) -> (y: f32[2, 2]) {
    axis t: 2, o: 2, c: 1
    y[t, o] = select(keep[t], sum[c](x[t, c] * w[o, c]), 0)
  })");
  Arrays found =
      ReferenceOutputs(Differentiate(rows).backward,
                       {{"keep", {0, 1}}, {"x", {NAN, 3}}, {"w", {1, 2}}, {"d_y", {1, 1, 1, 1}}});
  EXPECT_THAT(found["d_w"], ElementsAre(3, 3));
  EXPECT_THAT(found["d_x"], ElementsAre(0, 3));

  const Kernel cache = Parse(R"(kernel k(n: i64, q: f32[], k: f32[3], v: f32[3]) -> (y: f32[]) {
    axis j: 3
    s[j] = select(j < n, q[] * k[j], -inf)
    e[j] = exp(s[j] - max[j](s[j]))
    y[] = sum[j](e[j] * v[j] * v[j]) / sum[j](e[j])
  })");
  const auto floats = Bytes<float>;
  const std::vector<std::string> after =
      Execute(Differentiate(cache).backward, RunnableCpuTargets()[0],
              {Bytes<int64_t>({2}), floats({0}), floats({1, 2, NAN}), floats({1, 3, NAN}),
               floats({1}), floats({9}), floats({9, 9, 9}), floats({9, 9, 9})});
  EXPECT_THAT(Values<float>(after[5]), ElementsAre(2));
  EXPECT_THAT(Values<float>(after[6]), ElementsAre(0, 0, 0));
  EXPECT_THAT(Values<float>(after[7]), ElementsAre(1, 3, 0));
}

TEST(GradientTest, TakesTheInputsAndThenTheOutputsGradients) {
  const Kernel kernel = Parse(R"(
kernel k(x: f16[4], n: i32[4], s: f32, unused: f32[2], d_y: f32[4]) -> (y: f32[4], at: i64[]) {
  axis i: 4
  y[i] = s * f32(x[i]) * d_y[i]
  at[] = argmax[i](x[i])
})");
  EXPECT_THAT(
      PrintKernel(Differentiate(kernel).backward),
      ::testing::StartsWith("kernel k_grad(x: f16[4], n: i32[4], s: f32, unused: f32[2], "
                            "d_y: f32[4], d_y_2: f32[4]) -> (d_x: f16[4], d_unused: f32[2], "
                            "d_d_y: f32[4])"));
  EXPECT_THAT(PrintKernel(Differentiate(kernel, {.wanted = {"x"}}).backward),
              HasSubstr("-> (d_x: f16[4]) {"));
  const auto error = [&](const GradientOptions& options) {
    return ErrorOf([&] { Differentiate(kernel, options); });
  };
  EXPECT_THAT(error({.wanted = {"n"}}), HasSubstr("`n` holds i32"));
  EXPECT_THAT(error({.wanted = {"s"}}), HasSubstr("declare it as `s: f32[]`"));
  EXPECT_THAT(error({.wanted = {"y"}}), HasSubstr("`k` has no input `y`"));
  EXPECT_THAT(error({.given = {"at"}}), HasSubstr("`at` holds i64"));
  EXPECT_THAT(
      ErrorOf([] { Differentiate(Parse("kernel k(x: i8[]) -> (y: f32[]) {\ny[] = 1\n}")); }),
      HasSubstr("no input is a buffer of floats"));
}

TEST(GradientTest, AConvolutionGivesConvolutionsAndAGatherGivesAScatter) {
  const Gradient conv = Differentiate(SmallWorkload("conv3x3"), {.save = true});
  EXPECT_THAT(conv.saved, ElementsAre("y"));
  EXPECT_FALSE(conv.forward.has_value());
  EXPECT_THAT(PrintKernel(conv.backward),
              HasSubstr("= sum[o, r, s](pad(d_y_sum[n, o, h + 1 - r, w + 1 - s], 0.0) * "
                        "f[o, c, r, s])"));
  const Kernel embedding = Parse(R"(kernel k(ids: i32[90], table: f32[500, 8]) -> (y: f32[90, 8]) {
    axis t: 90, v: 500, c: 8
    doubled[v, c] = 2 * table[v, c]
    y[t, c] = pad(doubled[ids[t], c], 0)
  })");
  EXPECT_THAT(PrintKernel(Differentiate(embedding).backward),
              HasSubstr("d_table[i64(ids[t]), c] += "));
}

TEST(GradientTest, AttentionSavesItsRowsAndIgnoresItsMaximum) {
  const Gradient gradient = Differentiate(Workload("attention", {}), {.save = true});
  EXPECT_THAT(gradient.saved, ElementsAre("y", "saved_m", "saved_y_sum"));
  EXPECT_THAT(PrintKernel(gradient.backward), Not(HasSubstr("ties")));
}

std::vector<Kernel> AttentionKernels(const std::map<std::string, int64_t>& sizes) {
  const Kernel attention = Workload("attention", sizes);
  const Gradient saving = Differentiate(attention, {.save = true});
  return {Differentiate(attention).backward, saving.forward.value(), saving.backward};
}

TEST(GradientTest, NoScheduleOfAttentionStoresItsScores) {
  constexpr int64_t kLength = 16384;
  for (const Kernel& kernel : AttentionKernels({{"H", 2}, {"T", kLength}, {"D", 128}})) {
    const Program program = Canonicalize(kernel);
    for (const char* name : {"avx2", "sm_90"}) {
      const Target target = Target::Named(name);
      for (int seed = 0; seed < PropertyRuns(2); ++seed) {
        const Schedule schedule =
            (seed == 0 ? DefaultCandidate(program, target) : RandomCandidate(program, target, seed))
                .schedule;
        EXPECT_LT(MakePlan(program, schedule, target).workspace.At({}), kLength * kLength)
            << PrintSchedule(program, schedule);
      }
    }
  }
}

TEST(GradientTest, AttentionIsRightOnTheCpuAndInTheEmulator) {
  for (const Kernel& kernel : AttentionKernels({{"H", 2}, {"T", 37}, {"D", 8}})) {
    for (const Target& target : {RunnableCpuTargets()[0], Target::Named("sm_90")})
      ExpectSchedulesRight(kernel, target, PropertyRuns(1) - 1);
  }
}

}  // namespace
}  // namespace ugtune::test
