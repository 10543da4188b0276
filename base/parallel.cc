#include "base/parallel.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <future>
#include <memory>

#include "base/cgroup.h"
#include "base/util.h"

namespace ugtune {

int UsableCores() {
  cpu_set_t allowed;
  CPU_ZERO(&allowed);
  sched_getaffinity(0, sizeof(allowed), &allowed);
  return std::clamp(CPU_COUNT(&allowed), 1, ReadCgroupLimits().cores);
}

void ParallelFor(int64_t count, const std::function<void(int64_t)>& task) {
  static std::atomic<int> spare_cores = UsableCores() - 1;
  const auto take_core = [] {
    int spare = spare_cores;
    while (spare > 0 && !spare_cores.compare_exchange_weak(spare, spare - 1)) {
    }
    return spare > 0;
  };
  std::atomic<int64_t> next = 0;
  const auto help = [&] {
    const std::shared_ptr<void> core(nullptr, [](void*) { ++spare_cores; });
    for (int64_t i = next++; i < count; i = next++) task(i);
  };
  std::vector<std::future<void>> helpers;
  for (int64_t i = next++; i < count; i = next++) {
    while (i + 1 + Count(helpers) < count && take_core())
      helpers.push_back(std::async(std::launch::async, help));
    task(i);
  }
  for (std::future<void>& helper : helpers) helper.get();
}

void ParallelPieces(int64_t count, int64_t piece,
                    const std::function<void(int64_t first, int64_t length)>& task) {
  ParallelFor(CeilDiv(count, piece),
              [&](int64_t i) { task(i * piece, std::min(piece, count - i * piece)); });
}

}  // namespace ugtune
