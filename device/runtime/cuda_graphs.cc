#include "device/runtime/cuda_graphs.h"

#include <cstring>

#include "base/util.h"

namespace ugtune {
namespace {

// Sizes choose among a part's pieces, of which a search makes 9 at most.
constexpr size_t kMostChains = 16;

}  // namespace

void CudaGraphs::Describe(const StepPlan::Step& step) {
  values_ = step.bindings.sizes;
  for (const v1::Launch& launch : cubins_[step.code].launches()) {
    for (const v1::Argument& argument : launch.arguments()) {
      if (argument.has_size()) continue;
      const Span span = step.bindings.Resolve(argument);
      int64_t& value = values_.emplace_back();
      if (argument.has_scalar()) {
        std::memcpy(&value, span.data, span.bytes);
      } else {
        value = reinterpret_cast<intptr_t>(span.data);
      }
    }
  }
}

CudaGraphs::Chain CudaGraphs::Build(const StepPlan& plan) {
  Chain chain;
  CUgraph graph = nullptr;
  cu_.Check(api_.cuGraphCreate(&graph, 0), "creating a CUDA graph");
  chain.graph = {graph, api_.cuGraphDestroy};
  CUgraphNode last = nullptr;
  for (const StepPlan::Step& step : plan.steps()) {
    Describe(step);
    Chain::Step& added = chain.steps.emplace_back(Chain::Step{.values = values_});
    const auto add = [&](const v1::Launch& /*launch*/, const CUDA_KERNEL_NODE_PARAMS& params) {
      CUgraphNode& node = added.nodes.emplace_back();
      cu_.Check(api_.cuGraphAddKernelNode(&node, graph, last == nullptr ? nullptr : &last,
                                          last == nullptr ? 0 : 1, &params),
                "adding a launch to a CUDA graph");
      last = node;
    };
    cubins_[step.code].ForEachLaunch(step.bindings, add);
  }
  CUgraphExec instance = nullptr;
  cu_.Check(api_.cuGraphInstantiateWithFlags(&instance, graph, 0), "instantiating a CUDA graph");
  chain.instance = {instance, api_.cuGraphExecDestroy};
  return chain;
}

// Launches that are already queued keep the parameters that they had.
void CudaGraphs::Update(Chain& chain, const StepPlan& plan) {
  for (int i = 0; i < Count(chain.steps); ++i) {
    const StepPlan::Step& step = plan.steps()[i];
    Chain::Step& known = chain.steps[i];
    Describe(step);
    if (values_ == known.values) continue;
    // If an update fails, the next call must not take this step to be as it was.
    known.values.assign(1, -1);
    auto node = known.nodes.begin();
    const auto set = [&](const v1::Launch& /*launch*/, const CUDA_KERNEL_NODE_PARAMS& params) {
      cu_.Check(api_.cuGraphExecKernelNodeSetParams(chain.instance.get(), *node++, &params),
                "updating a CUDA graph");
    };
    cubins_[step.code].ForEachLaunch(step.bindings, set);
    known.values = values_;
  }
}

void CudaGraphs::Launch(const StepPlan& plan, CUstream stream) {
  functions_.clear();
  for (const StepPlan::Step& step : plan.steps()) {
    const Cubin& cubin = cubins_[step.code];
    for (int i = 0; i < cubin.launches().size(); ++i) {
      if (cubin.Runs(i, step.bindings)) functions_.push_back(cubin.function(i));
    }
    functions_.push_back(nullptr);
  }
  auto chain = chains_.find(functions_);
  if (chain != chains_.end()) {
    Update(chain->second, plan);
  } else {
    // The driver frees one that is still running when it ends.
    if (chains_.size() == kMostChains) chains_.clear();
    chain = chains_.emplace(functions_, Build(plan)).first;
  }
  cu_.Check(api_.cuGraphLaunch(chain->second.instance.get(), stream), "launching a CUDA graph");
}

}  // namespace ugtune
