// ug-bench-lookups: sends Lookups to the daemon, and prints their rate and latency as JSON.
// bench/service.py runs it.
#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <future>

#include "base/error.h"
#include "base/launchable_targets.h"
#include "base/util.h"
#include "client/rpc/connection.h"

namespace ugtune {
namespace {

struct Load {
  std::string text;
  int kernels = 1;
  int clients = 1;
  int batch = 1;
  double seconds = 3;
};

std::vector<double> LatenciesOfOneClient(const Load& load, uint64_t seed) {
  Connection daemon;
  daemon.ListJobs(false);
  std::vector<double> milliseconds;
  uint64_t drawn = 0;
  for (const Stopwatch clock; clock.Seconds() < load.seconds;) {
    v1::LookupRequest request;
    request.set_device("cpu");
    *request.mutable_options() = ListingNewerTargets<v1::Options>();
    for (int i = 0; i < load.batch; ++i) {
      v1::Notation& notation = *request.add_kernels()->mutable_notation();
      notation.set_text(load.text);
      (*notation.mutable_sizes())["N"] =
          100 + static_cast<int64_t>(Mix(seed, ++drawn) % load.kernels);
    }
    const Stopwatch call;
    const v1::LookupResponse response = daemon.Lookup(request);
    milliseconds.push_back(1e3 * call.Seconds());
    for (const v1::LookupResponse::Answer& answer : response.answers()) {
      if (answer.result().artifact().binary().empty()) Broken("a lookup missed");
    }
  }
  return milliseconds;
}

}  // namespace
}  // namespace ugtune

int main(int argc, char** argv) try {
  using namespace ugtune;
  CLI::App app("Times lookups of kernels that are in the cache.", "ug-bench-lookups");
  Load load;
  app.add_option("text", load.text, "A kernel with a size N, which is set from 100 up")->required();
  app.add_option("--kernels", load.kernels, "How many sizes to draw from");
  app.add_option("--clients", load.clients);
  app.add_option("--batch", load.batch, "Kernels in each call");
  app.add_option("--seconds", load.seconds);
  CLI11_PARSE(app, argc, argv);
  std::vector<std::future<std::vector<double>>> clients;
  for (int i = 0; i < load.clients; ++i)
    clients.push_back(
        std::async(std::launch::async, LatenciesOfOneClient, load, i + 64 * getpid()));
  std::vector<double> times;
  for (auto& client : clients) Append(times, client.get());
  std::ranges::sort(times);
  fmt::print(
      R"({{"per_second": {:.0f}, "median_ms": {:.3f}, "p99_ms": {:.3f}, "most_ms": {:.3f}}})",
      Count(times) * load.batch / load.seconds, times[times.size() / 2],
      times[times.size() * 99 / 100], times.back());
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "ug-bench-lookups: %s\n", error.what());
  return 1;
}
