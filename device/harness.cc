#include "device/harness.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <future>

#include "base/util.h"

namespace ugtune {
namespace {

constexpr int64_t kGuardBytes = 4096;
// As floats these are huge, so that reading them shows as well.
constexpr uint8_t kGuard = 0xfa;
constexpr uint8_t kPoison = 0xfb;
constexpr uint8_t kSecondPoison = 0xf9;
// How much of each end of an input is watched for writes.
constexpr int64_t kWatchedBytes = 128 << 10;
// In-place elements that kept their value and are then evaluated, for each check.
constexpr size_t kMostUnchangedChecked = 256;

bool AllAre(std::string_view bytes, uint8_t byte) {
  return bytes.find_first_not_of(static_cast<char>(byte)) == std::string_view::npos;
}

template <typename Bits>
std::vector<int64_t> SameElementsOf(std::string_view now, const char* before, size_t before_step) {
  constexpr size_t kRun = 256;
  const size_t count = now.size() / sizeof(Bits);
  const auto same = [&](size_t i) {
    return std::memcmp(now.data() + i * sizeof(Bits), before + i * before_step, sizeof(Bits)) == 0;
  };
  std::vector<int64_t> elements;
  for (size_t start = 0; start < count; start += kRun) {
    const size_t end = std::min(start + kRun, count);
    bool any = false;
    for (size_t i = start; i < end; ++i) any |= same(i);
    for (size_t i = start; any && i < end; ++i) {
      if (same(i)) elements.push_back(static_cast<int64_t>(i));
    }
  }
  return elements;
}

// The elements of `now` that equal those of `before`, or its first if `repeated`.
std::vector<int64_t> SameElements(std::string_view now, const char* before, bool repeated,
                                  int size) {
  const size_t step = repeated ? 0 : size;
  if (size <= 2)
    return size == 1 ? SameElementsOf<uint8_t>(now, before, step)
                     : SameElementsOf<uint16_t>(now, before, step);
  return size == 4 ? SameElementsOf<uint32_t>(now, before, step)
                   : SameElementsOf<uint64_t>(now, before, step);
}

std::vector<bool> WrittenElements(const Kernel& kernel, int param) {
  if (kernel.WritesAllOf(param)) return {};
  std::vector<bool> written(kernel.params[param].elements());
  for (const Statement& statement : kernel.statements) {
    const Strided& set = statement.written;
    std::vector<int64_t> point(set.extents.size());
    for (int64_t n = statement.output == param ? set.count() : 0; n > 0; --n) {
      written[set.ElementAt(point)] = true;
      for (int i = Count(point) - 1; i >= 0 && ++point[i] == set.extents[i]; --i) point[i] = 0;
    }
  }
  return written;
}

}  // namespace

Harness::Harness(Device& device, const Kernel& kernel, const Options& options)
    : device_(device),
      kernel_(kernel),
      outputs_(kernel.params.size()),
      written_(kernel.params.size()) {
  std::vector<std::future<std::unique_ptr<TestCase>>> tests;
  for (const Flavor flavor : options.checks ? FlavorsFor(kernel) : std::vector{Flavor::kRandom}) {
    tests.push_back(std::async(std::launch::async, [&kernel, &options, flavor] {
      auto test = std::make_unique<TestCase>(kernel, flavor, options.seed, options.tf32);
      if (options.checks) test->ComputeExpectations();
      return test;
    }));
  }
  const auto allocate = [&](const Param& param) {
    return Allocate(param.bytes(), std::max(options.alignment, SizeOf(param.type)));
  };
  for (int i = 0; i < Count(kernel.params); ++i) {
    if (!kernel.params[i].output) continue;
    outputs_[i] = allocate(kernel.params[i]);
    written_[i] = WrittenElements(kernel, i);
  }
  for (auto& test : tests) {
    Round round = {test.get(), std::vector<Guarded>(kernel.params.size()),
                   std::vector<size_t>(kernel.params.size())};
    for (int i = 0; i < Count(kernel.params); ++i) {
      if (!kernel.params[i].input || kernel.params[i].scalar) continue;
      round.inputs[i] = allocate(kernel.params[i]);
      device.Upload(round.inputs[i].span, round.test->input(i).data());
      round.fingerprints[i] = Fingerprint(round.inputs[i]);
    }
    round.test->ReleaseInputs();
    rounds_.push_back(std::move(round));
  }
}

Harness::Guarded Harness::Allocate(int64_t bytes, int alignment) {
  const int64_t start = kGuardBytes + (device_.backend() == v1::BACKEND_EMULATOR ? alignment : 0);
  Guarded buffer = {.memory = device_.Allocate(start + bytes + kGuardBytes)};
  buffer.whole = {buffer.memory.get() + start - kGuardBytes, bytes + 2 * kGuardBytes};
  buffer.span = buffer.whole.Part(kGuardBytes, bytes);
  for (const int64_t offset : {-kGuardBytes, bytes})
    device_.Fill(buffer.span.Part(offset, kGuardBytes), kGuard);
  return buffer;
}

bool Harness::GuardsHold(const Guarded& buffer, int64_t used) {
  return AllAre(device_.View(buffer.span.Part(-kGuardBytes, kGuardBytes)), kGuard) &&
         AllAre(device_.View(buffer.span.Part(used, kGuardBytes)), kGuard);
}

size_t Harness::Fingerprint(const Guarded& buffer) {
  const int64_t length = std::min(buffer.whole.bytes, kWatchedBytes);
  const size_t head = std::hash<std::string_view>()(device_.View(buffer.whole.Part(0, length)));
  return Mix(head, std::hash<std::string_view>()(
                       device_.View(buffer.whole.Part(buffer.whole.bytes - length, length))));
}

Bindings Harness::Bind(const Round& round, int64_t workspace_bytes) {
  if (workspace_.memory == nullptr || workspace_.span.bytes < workspace_bytes) {
    workspace_ = {};
    workspace_ = Allocate(workspace_bytes, 256);
  }
  Bindings bindings = {.workspace = workspace_.span.Part(0, workspace_bytes)};
  for (int i = 0; i < Count(kernel_.params); ++i) {
    const Param& param = kernel_.params[i];
    if (param.input && param.output) device_.Copy(outputs_[i].span, round.inputs[i].span);
    const Span scalar = {const_cast<char*>(round.test->input(i).data()), SizeOf(param.type)};
    bindings.params.push_back(param.scalar ? scalar
                                           : (param.output ? outputs_[i] : round.inputs[i]).span);
  }
  return bindings;
}

void Harness::RunPoisoned(Module& module, const Round& round, int64_t workspace_bytes,
                          uint8_t poison) {
  const Bindings bindings = Bind(round, workspace_bytes);
  device_.Fill(bindings.workspace, poison);
  device_.Fill(bindings.workspace.Part(workspace_bytes, kGuardBytes), kGuard);
  for (int i = 0; i < Count(kernel_.params); ++i) {
    if (!kernel_.params[i].input) device_.Fill(outputs_[i].span, poison);
  }
  module.Run(bindings);
}

std::optional<std::string> Harness::CheckOutput(int param, Round& round,
                                                std::vector<int64_t>& maybe_unwritten) {
  const Param& output = kernel_.params[param];
  if (!GuardsHold(outputs_[param], output.bytes()))
    return fmt::format("it wrote out of bounds of `{}`", output.name);
  const std::string_view bytes = device_.View(outputs_[param].span);
  const std::string poison(SizeOf(output.type), static_cast<char>(kPoison));
  std::vector<int64_t> unchanged =
      SameElements(bytes, output.input ? round.test->input(param).data() : poison.data(),
                   !output.input, SizeOf(output.type));
  const std::vector<bool>& written = written_[param];
  for (int64_t element = 0; element < std::ssize(written); ++element) {
    if (!written[element] && !std::ranges::binary_search(unchanged, element)) {
      return fmt::format("it wrote {}, which must keep its value", ElementName(output, element));
    }
  }
  if (!written.empty())
    std::erase_if(unchanged, [&](int64_t element) { return !written[element]; });
  if (!output.input) {
    maybe_unwritten = std::move(unchanged);
  } else {
    for (size_t i = 0; i < unchanged.size(); i += 1 + unchanged.size() / kMostUnchangedChecked) {
      if (auto mismatch =
              round.test->Mismatch(param, bytes.data(), unchanged[unchanged.size() - 1 - i]))
        return mismatch;
    }
  }
  return round.test->SampledMismatch(param, bytes.data());
}

std::optional<std::string> Harness::CheckRound(Module& module, Round& round,
                                               int64_t workspace_bytes) {
  RunPoisoned(module, round, workspace_bytes, kPoison);
  if (!GuardsHold(workspace_, workspace_bytes)) return "it wrote out of bounds of its workspace";
  std::vector<std::vector<int64_t>> maybe_unwritten(kernel_.params.size());
  for (int i = 0; i < Count(kernel_.params); ++i) {
    if (round.inputs[i].memory != nullptr &&
        Fingerprint(round.inputs[i]) != round.fingerprints[i]) {
      return fmt::format("it wrote to, or just out of bounds of, the input `{}`",
                         kernel_.params[i].name);
    }
    if (!kernel_.params[i].output) continue;
    if (auto problem = CheckOutput(i, round, maybe_unwritten[i])) return problem;
  }
  if (std::ranges::all_of(maybe_unwritten, &std::vector<int64_t>::empty)) return std::nullopt;

  // A right result can look like the poison, but not like two different ones.
  RunPoisoned(module, round, workspace_bytes, kSecondPoison);
  for (int i = 0; i < Count(kernel_.params); ++i) {
    const std::string_view bytes = device_.View(outputs_[i].span);
    const int size = SizeOf(kernel_.params[i].type);
    for (const int64_t element : maybe_unwritten[i]) {
      if (AllAre(bytes.substr(element * size, size), kSecondPoison))
        return fmt::format("it never wrote {}", ElementName(kernel_.params[i], element));
    }
  }
  return std::nullopt;
}

std::optional<std::string> Harness::Check(Module& module, int64_t workspace_bytes) {
  // The random inputs go last, which leaves them in the caches for timing.
  for (auto round = rounds_.rbegin(); round != rounds_.rend(); ++round) {
    if (auto problem = CheckRound(module, *round, workspace_bytes)) return problem;
  }
  return std::nullopt;
}

double Harness::Time(Module& module, int64_t workspace_bytes) {
  return module.Time(Bind(rounds_[0], workspace_bytes));
}

}  // namespace ugtune
