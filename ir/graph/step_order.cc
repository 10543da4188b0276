#include "ir/graph/step_order.h"

#include <map>
#include <tuple>
#include <utility>

#include "base/error.h"
#include "base/util.h"

namespace ugtune::cut {
namespace {

// What a step waits for.
struct Wait {
  int step = 0;
  int overwritten = -1;  // The parameter, if it waits only for its old contents to be read.
};

std::vector<std::vector<Wait>> FindWaits(const std::vector<Draft>& drafts, StepOrder& order) {
  std::map<std::pair<int, int>, std::vector<int>> writers;
  for (int step = 0; step < Count(drafts); ++step) {
    for (const Operand& operand : drafts[step].operands) {
      if (operand.written) writers[{operand.param, operand.value}].push_back(step);
    }
  }
  std::vector<std::vector<Wait>> waits(drafts.size());
  for (int step = 0; step < Count(drafts); ++step) {
    for (const Operand& operand : drafts[step].operands) {
      for (const int writer : writers[{operand.param, operand.value}]) {
        if (writer == step) continue;
        if (operand.reads_new) waits[step].push_back({writer});
        if (operand.reads_old) waits[writer].push_back({step, operand.param});
        if (operand.reads_old && operand.reads_new) order.overwritten.insert(operand.param);
      }
    }
  }
  return waits;
}

}  // namespace

StepOrder OrderSteps(const std::vector<Draft>& drafts, const std::vector<int>& ranks) {
  StepOrder order;
  const std::vector<std::vector<Wait>> waits = FindWaits(drafts, order);
  std::vector<std::vector<Wait>> waiters(drafts.size());
  std::vector<int> for_data(drafts.size());
  std::vector<int> for_readers(drafts.size());
  for (int step = 0; step < Count(drafts); ++step) {
    for (const Wait& wait : waits[step]) {
      waiters[wait.step].push_back({step, wait.overwritten});
      ++(wait.overwritten < 0 ? for_data : for_readers)[step];
    }
  }
  // Those that have their data, by whether they still wait for readers.
  std::set<std::tuple<bool, int, int>> ready;
  const auto entry = [&](int step) { return std::tuple(for_readers[step] > 0, ranks[step], step); };
  for (int step = 0; step < Count(drafts); ++step) {
    if (for_data[step] == 0) ready.insert(entry(step));
  }
  std::vector<bool> done(drafts.size());
  while (!ready.empty()) {
    const int step = std::get<2>(ready.extract(ready.begin()).value());
    for (const Wait& wait : waits[step]) {
      if (!done[wait.step]) order.overwritten.insert(wait.overwritten);
    }
    done[step] = true;
    order.drafts.push_back(step);
    for (const Wait& waiter : waiters[step]) {
      if (done[waiter.step]) continue;
      ready.erase(entry(waiter.step));
      --(waiter.overwritten < 0 ? for_data : for_readers)[waiter.step];
      if (for_data[waiter.step] == 0) ready.insert(entry(waiter.step));
    }
  }
  if (order.drafts.size() < drafts.size()) Broken("the steps of a graph need each other's results");
  return order;
}

}  // namespace ugtune::cut
