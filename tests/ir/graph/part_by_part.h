#pragma once

#include <algorithm>
#include <cmath>
#include <functional>
#include <random>
#include <string>
#include <vector>

#include "base/util.h"
#include "ir/canonical/program.h"
#include "ir/graph/graph.h"
#include "ir/kernel/layout.h"
#include "ir/kernel/sizes.h"
#include "ir/reference/reference.h"
#include "ir/reference/scattered_output.h"
#include "tests/support/support.h"

namespace ugtune::test {

// The bytes of each parameter, laid out by its strides.
using Memories = std::vector<std::string>;

inline int64_t PlaceIn(const Param& param, int64_t element) {
  const Strided layout = LayoutOf(param);
  return layout.ElementAt(PointAt(param.shape, element)) - layout.Span().min;
}

inline std::string RandomMemory(const Param& param, std::mt19937& random) {
  const Interval span = LayoutOf(param).Span();
  const int64_t places = param.elements() == 0 ? 0 : span.max - span.min + 1;
  std::string bytes(places * SizeOf(param.type), '\0');
  for (int64_t place = 0; place < places; ++place) {
    const double value = param.low + (param.high - param.low) * (random() % 1000) / 1000;
    IsFloat(param.type) ? StoreReal(bytes.data(), place, param.type, value)
                        : StoreInt(bytes.data(), place, param.type, std::floor(value));
  }
  return bytes;
}

// Visits each element that a kernel of fixed sizes writes, with the values that are right for it.
inline void ForEachResult(
    const Kernel& kernel, const Memories& memories,
    const std::function<void(int param, int64_t place, const std::vector<Bounded>&)>& visit) {
  Memories dense = memories;
  for (int id = 0; id < Count(kernel.params); ++id) {
    const Param& param = kernel.params[id];
    const size_t size = SizeOf(param.type);
    if (param.strides.empty()) continue;
    dense[id].clear();
    for (int64_t element = 0; element < param.elements(); ++element)
      dense[id] += memories[id].substr(PlaceIn(param, element) * size, size);
  }
  Reference reference(kernel,
                      Map(dense, [](const std::string& m) -> const void* { return m.data(); }));
  for (int id = 0; id < Count(kernel.params); ++id) {
    const Param& param = kernel.params[id];
    if (!param.output) continue;
    const ScatteredOutput scattered(reference, id);
    for (int64_t element = 0; element < param.elements(); ++element) {
      std::vector<Bounded> values = scattered.Outcomes(reference, element);
      for (const Statement& statement : kernel.statements) {
        if (!values.empty() || statement.output != id || statement.scatters) continue;
        if (const auto point = statement.written.PointOf(element))
          values = reference.Outcomes(statement, *point);
      }
      if (!values.empty()) visit(id, PlaceIn(param, element), values);
    }
  }
}

using PartRunner = std::function<Memories(const Kernel&, Memories, const std::vector<int64_t>&)>;

inline Memories Interpreted(const Kernel& part, Memories memories,
                            const std::vector<int64_t>& sizes) {
  const Kernel fixed = AtSizes(part, sizes);
  ForEachResult(fixed, Memories(memories), [&](int id, int64_t place, const auto& values) {
    const DType type = fixed.params[id].type;
    IsFloat(type) ? StoreReal(memories[id].data(), place, type, values.back().real)
                  : StoreInt(memories[id].data(), place, type, values.back().integer);
  });
  return memories;
}

inline Memories RunPartByPart(const Graph& graph, Memories params,
                              const std::vector<int64_t>& sizes, const PartRunner& run) {
  Memories buffers = Map(graph.buffers, [&](const Graph::Buffer& buffer) {
    return std::string(buffer.bytes.At(sizes), '\xff');
  });
  std::string nothing;
  const auto memory = [&](const Graph::Argument& argument) -> std::string& {
    if (argument.kind == Graph::Argument::Kind::kNothing) return nothing;
    return (argument.kind == Graph::Argument::Kind::kParam ? params : buffers)[argument.position];
  };
  for (int number = 0; number < Count(graph.steps); ++number) {
    // Only what is kept outlasts the setup.
    for (int id = 0; number == graph.setup && id < Count(buffers); ++id) {
      if (!graph.buffers[id].kept) buffers[id].assign(buffers[id].size(), '\xff');
    }
    const Graph::Step& step = graph.steps[number];
    const Kernel& part = graph.parts[step.part].kernel;
    const Memories results = run(part, Map(step.arguments, memory),
                                 Map(step.sizes, [&](const Formula& f) { return f.At(sizes); }));
    for (int id = 0; id < Count(part.params); ++id) {
      if (part.params[id].output) memory(step.arguments[id]) = results[id];
    }
  }
  return params;
}

// Compares the graph's results with the reference of the uncut kernel, on random inputs.
inline void ExpectCutRight(const Kernel& kernel, const std::vector<int64_t>& sizes = {},
                           const PartRunner& run = Interpreted) {
  const Graph graph = CutKernel(kernel);
  SCOPED_TRACE(PrintGraph(kernel, graph));
  const Kernel fixed = AtSizes(kernel, sizes);
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): tests repeat.
  const Memories before =
      Map(fixed.params, [&](const Param& p) { return RandomMemory(p, random); });
  const Memories after = RunPartByPart(graph, before, sizes, run);
  Memories untouched = after;
  int wrong = 0;
  ForEachResult(fixed, before, [&](int id, int64_t place, const std::vector<Bounded>& values) {
    const DType type = fixed.params[id].type;
    const size_t size = SizeOf(type);
    untouched[id].replace(place * size, size, before[id], place * size, size);
    const auto allows = [&](const Bounded& v) { return Allows(v, after[id].data(), place, type); };
    if (std::ranges::none_of(values, allows) && ++wrong == 1)
      ADD_FAILURE() << fixed.params[id].name << " is wrong at " << place;
  });
  EXPECT_TRUE(untouched == before) << "an element that no statement writes has changed";
}

}  // namespace ugtune::test
