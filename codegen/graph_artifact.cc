#include "codegen/graph_artifact.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <utility>

#include "base/util.h"
#include "ir/message/formula_message.h"

namespace ugtune {
namespace {

int64_t RoomFor(int64_t bytes) { return RoundUp(std::max<int64_t>(bytes, 0), 256); }

// The steps from the first that names a buffer to the last.
struct Lifetime {
  int first = -1;
  int last = -1;
};

std::vector<Lifetime> LifetimesOf(const Graph& graph) {
  std::vector<Lifetime> lifetimes(graph.buffers.size());
  for (int step = 0; step < Count(graph.steps); ++step) {
    for (const Graph::Argument& argument : graph.steps[step].arguments) {
      if (argument.kind != Graph::Argument::Kind::kBuffer) continue;
      Lifetime& lifetime = lifetimes[argument.position];
      lifetime = {lifetime.first < 0 ? step : lifetime.first, step};
    }
  }
  return lifetimes;
}

// Hands out the smallest gap that is large enough. The last gap has no end.
class Gaps {
 public:
  Gaps() { Add(0, INT64_MAX); }

  int64_t Take(int64_t bytes) {
    const auto [length, start] = *by_length_.lower_bound({bytes, 0});
    Remove(start);
    if (length > bytes) Add(start + bytes, length - bytes);
    return start;
  }

  void Give(int64_t start, int64_t bytes) {
    if (by_start_.contains(start + bytes)) bytes += Remove(start + bytes);
    if (auto before = by_start_.lower_bound(start); before != by_start_.begin()) {
      if (const auto [earlier, length] = *--before; earlier + length == start) {
        bytes += Remove(earlier);
        start = earlier;
      }
    }
    Add(start, bytes);
  }

 private:
  void Add(int64_t start, int64_t length) {
    by_start_[start] = length;
    by_length_.emplace(length, start);
  }
  int64_t Remove(int64_t start) {
    const int64_t length = by_start_.extract(start).mapped();
    by_length_.erase({length, start});
    return length;
  }

  std::map<int64_t, int64_t> by_start_;
  std::set<std::pair<int64_t, int64_t>> by_length_;
};

// Of the buffers that are not kept.
std::vector<int64_t> TypicalOffsets(const Graph& graph, const std::vector<Lifetime>& lifetimes,
                                    const std::vector<Size>& sizes) {
  std::vector<std::vector<int>> born(graph.steps.size());
  std::vector<std::vector<int>> dead(graph.steps.size());
  for (int i = 0; i < Count(lifetimes); ++i) {
    if (graph.buffers[i].kept || lifetimes[i].first < 0) continue;
    born[lifetimes[i].first].push_back(i);
    dead[lifetimes[i].last].push_back(i);
  }
  const std::vector<int64_t> room = Map(graph.buffers, [&](const Graph::Buffer& buffer) {
    return RoomFor(std::max<int64_t>(buffer.bytes.Typical(sizes), 1));
  });
  std::vector<int64_t> offsets(graph.buffers.size());
  Gaps gaps;
  for (int step = 0; step < Count(graph.steps); ++step) {
    // What lives longest goes lowest, where it splits no gap.
    std::ranges::stable_sort(born[step], std::greater(), [&](int i) { return lifetimes[i].last; });
    for (const int i : born[step]) offsets[i] = gaps.Take(room[i]);
    for (const int i : dead[step]) gaps.Give(offsets[i], room[i]);
  }
  return offsets;
}

// The topmost buffer at each step, as buffers are stacked from the bottom up.
class Skyline {
 public:
  // Gives those that it comes to lie on.
  std::set<int> Stack(int buffer, Lifetime lifetime) {
    const int after = std::prev(tops_.upper_bound(lifetime.last + 1))->second;
    std::set<int> below = {std::prev(tops_.upper_bound(lifetime.first))->second};
    auto top = tops_.lower_bound(lifetime.first);
    for (; top != tops_.end() && top->first <= lifetime.last; top = tops_.erase(top))
      below.insert(top->second);
    tops_[lifetime.first] = buffer;
    tops_[lifetime.last + 1] = after;
    below.erase(kGround);
    return below;
  }

 private:
  static constexpr int kGround = -1;
  std::map<int, int> tops_ = {{0, kGround}};  // Each holds from its step to the next one's.
};

// Gives each buffer's position among the intermediates.
std::vector<int> AddIntermediates(const Graph& graph, const std::vector<Size>& sizes,
                                  v1::Artifact& outline) {
  const std::vector<Lifetime> lifetimes = LifetimesOf(graph);
  const std::vector<int64_t> offsets = TypicalOffsets(graph, lifetimes, sizes);
  std::vector<int> order(graph.buffers.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {},
                           [&](int i) { return std::pair(!graph.buffers[i].kept, offsets[i]); });
  std::vector<int> positions(order.size());
  std::vector<int64_t> latest_ends(order.size());
  int64_t most_bytes = 0;
  Skyline skyline;
  for (int position = 0; position < Count(order); ++position) {
    const int i = order[position];
    const Graph::Buffer& buffer = graph.buffers[i];
    positions[i] = position;
    v1::Artifact::Intermediate& placed = *outline.add_intermediates();
    *placed.mutable_bytes() = MessageOf(buffer.bytes);
    placed.set_kept(buffer.kept);
    const int64_t room = RoomFor(buffer.bytes.Range(sizes).max);
    if (buffer.kept) {
      if (position > 0) placed.add_above(position - 1);
      outline.set_kept_bytes(outline.kept_bytes() + room);
    } else if (lifetimes[i].first >= 0) {
      for (const int below : skyline.Stack(position, lifetimes[i])) {
        placed.add_above(below);
        latest_ends[position] = std::max(latest_ends[position], latest_ends[below]);
      }
    }
    if (!buffer.kept) most_bytes = std::max(most_bytes, latest_ends[position] += room);
  }
  outline.set_workspace_bytes(outline.kept_bytes() + most_bytes);
  return positions;
}

}  // namespace

v1::Artifact OutlineOf(const Graph& graph, const std::vector<Size>& sizes) {
  v1::Artifact outline;
  outline.set_setup(graph.setup);
  const std::vector<int> positions = AddIntermediates(graph, sizes, outline);
  for (const Graph::Step& step : graph.steps) {
    v1::Artifact::Step& added = *outline.add_steps();
    added.set_name(step.name);
    added.set_part(step.part);
    for (const Formula& size : step.sizes) *added.add_sizes() = MessageOf(size);
    for (const auto& [kind, position] : step.arguments) {
      v1::Artifact::Step::Operand& operand = *added.add_operands();
      if (kind == Graph::Argument::Kind::kParam) operand.set_parameter(position);
      if (kind == Graph::Argument::Kind::kBuffer) operand.set_intermediate(positions[position]);
    }
  }
  return outline;
}

v1::Artifact JoinParts(v1::Artifact outline, std::vector<v1::Artifact> parts) {
  const uint64_t intermediates = outline.workspace_bytes();
  for (v1::Artifact& part : parts) {
    outline.set_backend(part.backend());
    outline.set_target(part.target());
    outline.set_alignment(std::max(outline.alignment(), part.alignment()));
    outline.set_workspace_bytes(
        std::max(outline.workspace_bytes(), intermediates + part.workspace_bytes()));
    outline.set_registers(std::max(outline.registers(), part.registers()));
    outline.set_spill_bytes(std::max(outline.spill_bytes(), part.spill_bytes()));
    outline.set_serialized(outline.serialized() || part.serialized());
    *outline.add_parts() = std::move(part);
  }
  return outline;
}

}  // namespace ugtune
