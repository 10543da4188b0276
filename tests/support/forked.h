#pragma once

#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdio>
#include <exception>
#include <functional>
#include <string>

#include "base/process.h"

namespace ugtune::test {

// Runs `checks` in a forked child, which is ended if it hangs. Gives how it ended, as WaitFor does:
// nothing if they all passed.
inline std::string InAForkedChild(const std::function<void()>& checks) {
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child != 0) return WaitFor(child);
  alarm(120);
  try {
    checks();
  } catch (const std::exception& error) {
    ADD_FAILURE() << error.what();
  }
  std::fflush(nullptr);
  _exit(testing::Test::HasFailure() ? 1 : 0);
}

}  // namespace ugtune::test
