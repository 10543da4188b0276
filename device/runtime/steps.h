#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "device/runtime/device.h"
#include "device/runtime/sizes.h"

// What one call of an artifact runs. One that is no graph counts as a single step.
namespace ugtune {

using Pieces = google::protobuf::RepeatedPtrField<v1::Artifact::Piece>;

// The position of the first whose ranges hold the sizes. Refuses them if none does.
int PieceHolding(const Pieces& pieces, SizeValues sizes);

// The artifacts within it that have launches of their own: each part's pieces, in order.
std::vector<const v1::Artifact*> CodesOf(const v1::Artifact& artifact);

// The steps at one set of sizes: each one's code, and where its buffers lie. After its first use
// it allocates nothing.
class StepPlan {
 public:
  struct Step {
    int code = 0;  // A position in CodesOf.
    Bindings bindings;
    int64_t workspace_bytes = 0;
    int64_t kept_bytes = 0;  // 0 unless they are kept apart.
  };

  // The artifact must outlive this. If it `keeps`, what the setup writes is not in the workspace,
  // but in a Kept.
  StepPlan(const v1::Artifact& artifact, bool keeps);

  // False if it has these sizes already. Refuses sizes that no piece holds.
  bool Resize(SizeValues sizes);
  int64_t workspace_bytes() const { return workspace_bytes_; }

  // Gives each step its part of these buffers.
  void Bind(const Bindings& whole);
  // The steps that a call runs.
  std::span<const Step> steps() const { return std::span(steps_).subspan(first_step()); }
  int first_step() const { return keeps_ && is_graph() ? static_cast<int>(artifact_.setup()) : 0; }
  // Which of the whole's parameters an argument of one of those is, if it is any.
  std::optional<int> ParameterOf(const Step& step, const v1::Argument& argument) const;

 private:
  friend class Kept;

  bool is_graph() const { return !artifact_.parts().empty(); }
  void PlaceIntermediates();
  void Choose(int number, int part, const v1::Artifact& code);

  const v1::Artifact& artifact_;
  const bool keeps_;
  std::vector<int> first_codes_;  // By part.
  bool sized_ = false;
  std::vector<int64_t> sizes_;
  std::vector<Step> steps_;
  struct Extent {
    int64_t offset = 0;
    int64_t bytes = 0;
  };
  std::vector<Extent> intermediates_;  // A kept one counts from the start of what is kept.
  int64_t intermediates_end_ = 0;
  int64_t workspace_bytes_ = 0;
  char* kept_ = nullptr;
};

// What setups have written, for one set of constants. A piece is set up by the first call that
// runs it. Any thread may call it.
class Kept {
 public:
  struct Means {
    std::function<std::shared_ptr<char>(int64_t bytes)> allocate;
    std::function<void(const StepPlan::Step&)> run;
    std::function<void()> finish;  // Waits for all that was run.
  };

  // For a plan that keeps, after each change of its sizes. Runs the setups that are still missing,
  // in the workspace of `whole`.
  void Complete(StepPlan& plan, const Bindings& whole, const Means& means);
  // Gives the plan what is kept, if nothing is missing.
  bool Lend(StepPlan& plan);

 private:
  using Key = std::pair<int, int>;  // A step and its code.

  // Needs the lock. Gives the steps that lack theirs.
  std::vector<int> Attach(StepPlan& plan) const;

  std::mutex mutex_;
  std::vector<std::shared_ptr<char>> memory_;
  std::optional<char*> intermediates_;  // Set once the graph's setup steps have run.
  std::map<Key, char*> of_steps_;
};

// Loads every piece of every part now, so that no call has to. It runs a graph step by step.
std::unique_ptr<Module> LoadSteps(Device& device, const v1::Artifact& artifact);

}  // namespace ugtune
