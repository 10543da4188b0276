#include "base/contention.h"

#include <algorithm>
#include <array>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <numeric>

namespace ugtune {

ContentionMeter::ContentionMeter(pid_t process) : process_(process) {}

ContentionMeter::Reading ContentionMeter::Read() const {
  Reading reading;
  std::error_code gone;
  const std::string threads = "/proc/" + std::to_string(process_) + "/task";
  for (std::filesystem::directory_iterator thread(threads, gone), end; thread != end;
       thread.increment(gone)) {
    // The first figure lags by up to a tick, so the running time comes from a clock instead.
    double ran_ns = 0;
    double waited_ns = 0;
    if (std::ifstream(thread->path() / "schedstat") >> ran_ns >> waited_ns)
      reading.waited_s[thread->path().filename()] = waited_ns / 1e9;
  }
  clockid_t clock = 0;
  timespec ran = {};
  if (clock_getcpuclockid(process_, &clock) == 0) clock_gettime(clock, &ran);
  reading.ran_s = static_cast<double>(ran.tv_sec) + static_cast<double>(ran.tv_nsec) / 1e9;

  // User, nice, system, idle, waiting for a disk, two kinds of interrupt, and stolen.
  std::array<double, 8> ticks = {};
  std::ifstream machine("/proc/stat");
  std::string name;
  machine >> name;
  for (double& count : ticks) machine >> count;
  reading.busy_ticks = std::accumulate(ticks.begin(), ticks.end(), 0.0) - ticks[3] - ticks[4];
  reading.stolen_ticks = ticks[7];
  return reading;
}

double ContentionMeter::Share() const {
  const Reading now = Read();
  double waited_s = 0;
  for (const auto& [thread, seconds] : now.waited_s)
    waited_s += seconds - (start_.waited_s.contains(thread) ? start_.waited_s.at(thread) : 0);
  const double queued = waited_s / std::max(waited_s + now.ran_s - start_.ran_s, clock_.Seconds());
  // A tick is 10 ms, and the first may have been nearly full at the start.
  const double stolen = (now.stolen_ticks - start_.stolen_ticks - 1) /
                        std::max(now.busy_ticks - start_.busy_ticks, 1.0);
  return std::clamp(std::max(queued, stolen), 0.0, 1.0);
}

}  // namespace ugtune
