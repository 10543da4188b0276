#pragma once

#include <sys/types.h>

#include <map>
#include <string>

#include "base/util.h"

namespace ugtune {

// Tells how long a process's threads were ready to run, and had no core: other programs or other
// virtual machines had it, or a CPU quota was spent.
class ContentionMeter {
 public:
  explicit ContentionMeter(pid_t process);
  // Since it was made: that time, as a share of all that the threads wanted, or of the time that
  // has passed if that is more.
  double Share() const;

 private:
  struct Reading {
    std::map<std::string, double> waited_s;  // By thread.
    double ran_s = 0;
    double busy_ticks = 0;  // These two are the whole machine's.
    double stolen_ticks = 0;
  };
  Reading Read() const;

  pid_t process_;
  Reading start_ = Read();
  Stopwatch clock_;
};

}  // namespace ugtune
