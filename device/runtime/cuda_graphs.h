#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "device/runtime/cuda_driver.h"
#include "device/runtime/steps.h"

namespace ugtune {

// An artifact's codes, as CodesOf lists them, in one context.
using Cubins = std::vector<Cubin>;

// Launches a plan's steps as a CUDA graph: a chain with a node for each launch. It has one for each
// recent list of functions, and updates just the steps whose addresses, scalars or sizes have
// changed. One thread at a time may use it, in the cubins' context.
class CudaGraphs {
 public:
  CudaGraphs(const Driver& driver, const Cubins& cubins) : cu_(driver), cubins_(cubins) {}

  // The plan must be bound.
  void Launch(const StepPlan& plan, CUstream stream);

 private:
  struct Api {
    void* library;
    UG_IMPORT(cuGraphCreate);
    UG_IMPORT(cuGraphDestroy);
    UG_IMPORT(cuGraphAddKernelNode);
    UG_IMPORT(cuGraphInstantiateWithFlags);
    UG_IMPORT(cuGraphExecKernelNodeSetParams);
    UG_IMPORT(cuGraphExecDestroy);
    UG_IMPORT(cuGraphLaunch);
  };
  struct Chain {
    struct Step {
      std::vector<CUgraphNode> nodes;
      std::vector<int64_t> values;  // All that their parameters follow from.
    };
    std::shared_ptr<CUgraph_st> graph;  // An update names its nodes.
    std::shared_ptr<CUgraphExec_st> instance;
    std::vector<Step> steps;
  };

  // Fills `values_`.
  void Describe(const StepPlan::Step& step);
  Chain Build(const StepPlan& plan);
  void Update(Chain& chain, const StepPlan& plan);

  const Driver& cu_;
  const Api api_ = {cu_.library};
  const Cubins& cubins_;
  // By each step's functions, with a null after each step.
  std::map<std::vector<CUfunction>, Chain> chains_;
  std::vector<CUfunction> functions_;
  std::vector<int64_t> values_;
};

}  // namespace ugtune
