#include "server/cut_graph.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/parallel.h"
#include "base/sha256.h"
#include "base/util.h"
#include "codegen/graph_artifact.h"
#include "ir/front_end.h"
#include "ir/graph/graph.h"
#include "ir/kernel/uncut.h"
#include "server/daemon.h"
#include "server/fingerprint.h"

namespace ugtune {
namespace {

// A model has a few graphs for each mode and shape, of up to a megabyte each.
constexpr size_t kRecentGraphs = 32;
constexpr size_t kRecentHashes = 8192;
// Hashing copies a message, so a larger one is first read, and perhaps refused.
constexpr size_t kMostBytesHashedUnread = 8 << 20;

struct KeyedPart {
  CutGraph::Part part;
  std::vector<int> positions;  // As in Program.
};

KeyedPart Keyed(Spellings& spellings, const Graph::Part& part, bool deterministic) {
  KeyedPart keyed;
  v1::Kernel& message = keyed.part.kernel;
  message.mutable_notation()->set_text(part.text);
  message.mutable_notation()->mutable_strides()->insert(part.strides.begin(), part.strides.end());
  message.set_deterministic(deterministic);
  AskedKernel asked(spellings, message);
  v1::Result work;
  SetWork(asked.program(), work);
  keyed.part.facts.set_key(asked.key());
  keyed.part.facts.set_flops(work.flops());
  keyed.part.facts.set_bytes(work.bytes());
  keyed.positions = asked.program().positions;
  return keyed;
}

// Texts that differ may still have one key. A step then runs the first of them, with its arguments
// in that one's order. Gives the positions of those firsts, by which the steps now count their
// parts.
std::vector<int> MergeEqualParts(const std::vector<KeyedPart>& keyed, Graph& graph) {
  std::map<std::string, int> numbers;
  std::vector<int> firsts;
  for (Graph::Step& step : graph.steps) {
    const int own = step.part;
    step.part = numbers.try_emplace(keyed[own].part.facts.key(), Count(firsts)).first->second;
    if (step.part == Count(firsts)) firsts.push_back(own);
    const int first = firsts[step.part];
    if (first == own) continue;
    std::vector<Graph::Argument> arguments(graph.parts[first].kernel.params.size());
    for (int i = 0; i < Count(keyed[first].positions); ++i)
      arguments[keyed[first].positions[i]] = step.arguments[keyed[own].positions[i]];
    step.arguments = std::move(arguments);
  }
  return firsts;
}

CutGraph Cut(Spellings& spellings, const Kernel& whole) {
  Graph graph = CutKernel(whole);
  std::vector<KeyedPart> keyed(graph.parts.size());
  ParallelFor(Count(keyed),
              [&](int64_t i) { keyed[i] = Keyed(spellings, graph.parts[i], whole.deterministic); });
  const std::vector<int> firsts = MergeEqualParts(keyed, graph);

  CutGraph cut = {.parts = Map(firsts, [&](int i) { return keyed[i].part; }),
                  .outline = OutlineOf(graph, whole.sizes),
                  .why_only_a_graph = WhyOnlyAGraph(whole)};
  for (int i = graph.setup, n = 0; n < Count(graph.steps); ++i, ++n) {
    // The setup steps come last, so that a part is named after a step that each call runs.
    const Graph::Step& step = graph.steps[i % graph.steps.size()];
    CutGraph::Part& part = cut.parts[step.part];
    part.facts.set_count(part.facts.count() + (i < Count(graph.steps) ? 1 : 0));
    if (!part.facts.name().empty()) continue;
    part.facts.set_name(step.name);
    const std::vector<Param>& params = graph.parts[firsts[step.part]].kernel.params;
    for (int p = 0; p < Count(params); ++p) {
      const auto [kind, position] = step.arguments[p];
      if (kind != Graph::Argument::Kind::kParam || !params[p].input) continue;
      const Param& outer = whole.params[position];
      if (outer.input && outer.shape == params[p].shape) part.inputs[params[p].name] = outer.name;
    }
  }

  v1::Artifact nameless = cut.outline;
  for (v1::Artifact::Step& step : *nameless.mutable_steps()) step.clear_name();
  std::string meaning = nameless.SerializeAsString();
  for (const int i : firsts)
    meaning +=
        fmt::format("\n{} {}", keyed[i].part.facts.key(), fmt::join(keyed[i].positions, ","));
  cut.key = Sha256(meaning);
  cut.signature = Fingerprinted(SignatureOf(whole), cut.key, {});
  return cut;
}

void Remember(std::unordered_set<std::string>& hashes, const std::string& hash) {
  if (hashes.size() == kRecentHashes) hashes.clear();
  hashes.insert(hash);
}

}  // namespace

std::shared_ptr<const CutGraph> CutGraphs::Find(const v1::Kernel& message, bool wanted) {
  std::optional<Kernel> read;
  if (message.ByteSizeLong() > kMostBytesHashedUnread) read = ReadKernel(message);
  const std::string hash = HashOfMessage(message);
  std::unique_lock lock(mutex_);
  if (small_.contains(hash) || (!wanted && able_to_stay_whole_.contains(hash))) return nullptr;
  const auto known = std::ranges::find(recent_, hash, [](const auto& one) { return one.first; });
  if (known != recent_.end()) {
    recent_.splice(recent_.begin(), recent_, known);
    return wanted || known->second->why_only_a_graph ? known->second : nullptr;
  }
  lock.unlock();

  const Kernel whole = read ? std::move(*read) : ReadKernel(message);
  const bool must_be_cut = WhyOnlyAGraph(whole).has_value();
  const bool large = must_be_cut || IsGraph(whole);
  auto graph = large && (wanted || must_be_cut)
                   ? std::make_shared<const CutGraph>(Cut(spellings_, whole))
                   : nullptr;
  lock.lock();
  if (graph == nullptr || graph->parts.empty()) {
    Remember(large && graph == nullptr ? able_to_stay_whole_ : small_, hash);
    return nullptr;
  }
  recent_.emplace_front(hash, graph);
  if (recent_.size() > kRecentGraphs) recent_.pop_back();
  return graph;
}

}  // namespace ugtune
