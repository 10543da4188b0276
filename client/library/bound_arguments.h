#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/fork.h"
#include "client/library/loaded_kernel.h"

namespace ugtune {

// Arguments that were given once, and the function of the others. A run-time size that one of their
// shapes gives is fixed there. Any thread may call it.
class BoundArguments {
 public:
  using Named = std::map<std::string, ug_tune::Argument>;

  // `kernel` is any of the function's. `more` are added to those of `earlier`, if it is not null.
  BoundArguments(const LoadedKernel& kernel, const BoundArguments* earlier, const Named& more);

  const Shapes& shapes() const { return *shapes_; }
  // What the kernel takes, from what the bound function was given.
  std::vector<ug_tune::Argument> All(Arguments rest) const;
  std::vector<int64_t> AllSizes(const std::vector<int64_t>& rest) const;

  // True if all the kernel's constants are among them, so that its setup need run just once.
  bool keeps() const { return keeps_; }
  // These two last as long as this does.
  const ug_tune::Info& InfoOf(const LoadedKernel& kernel) const { return ViewOf(kernel).info; }
  Launcher* KeepingLauncherOf(const LoadedKernel& kernel) const {
    return ViewOf(kernel).keeping.get();
  }

 private:
  struct View {
    ug_tune::Info info;
    std::unique_ptr<Launcher> keeping;  // Null unless it `keeps`.
  };
  struct Views {
    std::mutex mutex;
    std::map<const LoadedKernel*, View> of_kernels;
  };

  void FixSizes(const Shapes& shapes);
  void DescribeTheRest(const v1::Signature& whole);
  void CheckShapes(const Shapes& shapes);
  const View& ViewOf(const LoadedKernel& kernel) const;

  Named named_;
  std::vector<ug_tune::Argument> arguments_;  // For every parameter.
  std::vector<bool> is_bound_;
  std::vector<int> rest_;
  std::vector<Formula> sizes_;  // The kernel's, each as a constant or as one of the rest's.
  bool keeps_ = true;
  v1::Signature signature_;  // These two are of the rest.
  std::optional<Shapes> shapes_;
  PerProcess<Views> views_;
};

}  // namespace ugtune
