#include "device/check/harness.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "base/parallel.h"
#include "base/util.h"

namespace ugtune {
namespace {

constexpr int64_t kGuardBytes = 4096;
// As floats these are huge, so that reading them shows as well.
constexpr uint8_t kGuard = 0xfa;
constexpr uint8_t kPoison = 0xfb;
constexpr uint8_t kSecondPoison = 0xf9;
// In-place elements that kept their value and are then evaluated, for each check.
constexpr int kMostUnchangedChecked = 256;

int64_t SetBytes(const Param& param) { return CeilDiv(param.elements(), 32) * 4; }

std::vector<uint8_t> WrittenElements(const Kernel& kernel, int param) {
  std::vector<uint8_t> bits(SetBytes(kernel.params[param]));
  for (const Statement& statement : kernel.statements) {
    if (statement.output != param || statement.written.count() == 0) continue;
    Strided rows = statement.written;
    const std::vector<int> order = rows.Significance();
    const int64_t length = order.empty() ? 1 : std::exchange(rows.extents[order.back()], 1);
    const int64_t stride = order.empty() ? 1 : rows.strides[order.back()];
    std::vector<int64_t> point(rows.extents.size());
    for (int64_t n = rows.count(); n > 0; --n) {
      int64_t element = rows.ElementAt(point);
      for (int64_t left = length; left > 0;) {
        const int run = stride == 1 && element % 8 == 0 && left >= 8 ? 8 : 1;
        bits[element / 8] |= run == 8 ? 0xff : 1 << element % 8;
        element += run * stride;
        left -= run;
      }
      for (int i = Count(point) - 1; i >= 0 && ++point[i] == rows.extents[i]; --i) point[i] = 0;
    }
  }
  return bits;
}

}  // namespace

Harness::Harness(Device& device, const Kernel& kernel, const Options& options)
    : device_(device), kernel_(kernel), buffers_(kernel.params.size()) {
  const std::vector<const Flavor*> flavors = FlavorsFor(kernel);
  tests_.resize(options.checks ? flavors.size() : 1);
  ParallelFor(Count(tests_), [&](int64_t i) {
    tests_[i] = std::make_unique<TestCase>(kernel, *flavors[i], options.seed, options.tf32);
    if (options.checks) tests_[i]->ComputeSamples();
  });
  for (int i = 0; i < Count(kernel.params); ++i) {
    const Param& param = kernel.params[i];
    if (param.scalar) continue;
    Buffer& buffer = buffers_[i];
    buffer.guarded =
        AllocateGuarded(param.bytes(), std::max(options.alignment, SizeOf(param.type)));
    if (param.input) buffer.period = Allocate(std::ssize(tests_[0]->input(i)));
    if (!param.output || kernel.WritesAllOf(i)) continue;
    buffer.written_on_host = WrittenElements(kernel, i);
    buffer.written = Allocate(SetBytes(param));
  }
}

Harness::Block Harness::Allocate(int64_t bytes) {
  const std::shared_ptr<char> memory = device_.Allocate(bytes);
  return {memory, {memory.get(), bytes}};
}

Harness::Block Harness::AllocateGuarded(int64_t bytes, int alignment) {
  const int64_t start = kGuardBytes + (device_.backend() == v1::BACKEND_EMULATOR ? alignment : 0);
  Block block = Allocate(start + bytes + kGuardBytes);
  block.span = block.span.Part(start, bytes);
  // That also maps its pages, which the first candidate would otherwise be timed doing.
  device_.Fill(block.span, kPoison);
  RaiseGuards(block.span);
  return block;
}

void Harness::RaiseGuards(Span span) {
  for (const int64_t offset : {-kGuardBytes, span.bytes})
    device_.Fill(span.Part(offset, kGuardBytes), kGuard);
}

bool Harness::GuardsHold(Span span) {
  return span.data == nullptr ||
         std::ranges::all_of(std::array{-kGuardBytes, span.bytes}, [&](int64_t offset) {
           const Scan scan = {.buffer = span.Part(offset, kGuardBytes), .fill = kGuard};
           return device_.inspector().Find(scan).empty();
         });
}

std::optional<std::string> Harness::BrokenGuard() {
  if (!GuardsHold(used_workspace_)) return "it wrote out of bounds of its workspace";
  for (int i = 0; i < Count(buffers_); ++i) {
    if (!GuardsHold(buffers_[i].guarded.span))
      return fmt::format("it wrote out of bounds of `{}`", kernel_.params[i].name);
  }
  return std::nullopt;
}

void Harness::LoadInputs(const TestCase& test) {
  for (int i = 0; i < Count(buffers_); ++i) {
    const Buffer& buffer = buffers_[i];
    device_.Upload(buffer.period.span, test.input(i).data());
    if (!kernel_.params[i].output) device_.Repeat(buffer.guarded.span, buffer.period.span);
  }
  loaded_ = &test;
}

Bindings Harness::Bind(const TestCase& test, int64_t workspace_bytes) {
  if (loaded_ != &test) LoadInputs(test);
  if (workspace_.memory == nullptr || workspace_.span.bytes < workspace_bytes) {
    used_workspace_ = {};
    workspace_ = {};
    workspace_ = AllocateGuarded(workspace_bytes, 256);
  }
  if (used_workspace_.data == nullptr || used_workspace_.bytes != workspace_bytes) {
    used_workspace_ = workspace_.span.Part(0, workspace_bytes);
    device_.Fill(used_workspace_.Part(workspace_bytes, kGuardBytes), kGuard);
  }
  Bindings bindings = {.workspace = used_workspace_};
  for (int i = 0; i < Count(buffers_); ++i) {
    const Param& param = kernel_.params[i];
    const Buffer& buffer = buffers_[i];
    if (param.input && param.output) device_.Repeat(buffer.guarded.span, buffer.period.span);
    const Span scalar = {const_cast<char*>(test.input(i).data()), SizeOf(param.type)};
    bindings.params.push_back(param.scalar ? scalar : buffer.guarded.span);
  }
  return bindings;
}

void Harness::RunPoisoned(Module& module, const TestCase& test, int64_t workspace_bytes,
                          uint8_t poison) {
  const Bindings bindings = Bind(test, workspace_bytes);
  device_.Fill(bindings.workspace, poison);
  RaiseGuards(bindings.workspace);
  for (int i = 0; i < Count(buffers_); ++i) {
    if (!kernel_.params[i].scalar) RaiseGuards(buffers_[i].guarded.span);
    if (!kernel_.params[i].input) device_.Fill(buffers_[i].guarded.span, poison);
  }
  module.Run(bindings);
}

Scan Harness::ScanOf(int param, Scan::For wanted, uint8_t poison) const {
  const Buffer& buffer = buffers_[param];
  return {.wanted = wanted,
          .buffer = buffer.guarded.span,
          .element_bytes = SizeOf(kernel_.params[param].type),
          .before = buffer.period.span,
          .fill = poison,
          .written = buffer.written.span};
}

std::optional<std::string> Harness::CheckValues(TestCase& test, int param) {
  const Param& output = kernel_.params[param];
  Inspector& inspector = device_.inspector();
  const auto mismatch = [&](const TestCase::Sample& sample) {
    return test.Mismatch(
        param, sample,
        inspector.Gather(buffers_[param].guarded.span, SizeOf(output.type), sample.elements));
  };
  if (buffers_[param].written.memory != nullptr) {
    const std::vector<int64_t> changed =
        inspector.Find(ScanOf(param, Scan::For::kChanged, kPoison));
    if (!changed.empty())
      return fmt::format("it wrote {}, which must keep its value", ElementName(output, changed[0]));
  }
  if (output.input) {
    const std::vector<int64_t> kept = inspector.Find(ScanOf(param, Scan::For::kKept, kPoison));
    std::vector<int64_t> chosen;
    for (int i = Count(kept) - 1; i >= 0; i -= 1 + Count(kept) / kMostUnchangedChecked)
      chosen.push_back(kept[i]);
    if (auto problem = mismatch(test.SampleOf(param, chosen))) return problem;
  }
  return mismatch(test.sample(param));
}

std::optional<std::string> Harness::MissedWrite(const TestCase& test, Module& module,
                                                int64_t workspace_bytes) {
  Inspector& inspector = device_.inspector();
  std::map<int, Block> suspects;
  for (int i = 0; i < Count(buffers_); ++i) {
    Scan scan = ScanOf(i, Scan::For::kKept, kPoison);
    if (kernel_.params[i].input || inspector.Find(scan).empty()) continue;
    scan.found = (suspects[i] = Allocate(SetBytes(kernel_.params[i]))).span;
    device_.Fill(scan.found, 0);
    inspector.Find(scan);
  }
  if (suspects.empty()) return std::nullopt;

  // A right result can look like the poison, but not like two different ones.
  RunPoisoned(module, test, workspace_bytes, kSecondPoison);
  for (const auto& [param, set] : suspects) {
    Scan scan = ScanOf(param, Scan::For::kKept, kSecondPoison);
    scan.written = set.span;
    if (const std::vector<int64_t> missed = inspector.Find(scan); !missed.empty())
      return fmt::format("it never wrote {}", ElementName(kernel_.params[param], missed[0]));
  }
  return std::nullopt;
}

std::optional<std::string> Harness::CheckOn(TestCase& test, Module& module,
                                            int64_t workspace_bytes) {
  LoadInputs(test);
  RunPoisoned(module, test, workspace_bytes, kPoison);
  if (auto problem = BrokenGuard()) return problem;
  for (int i = 0; i < Count(buffers_); ++i) {
    const Param& param = kernel_.params[i];
    if (param.output) {
      if (auto problem = CheckValues(test, i)) return problem;
    } else if (!device_.inspector().Find(ScanOf(i, Scan::For::kChanged, kPoison)).empty()) {
      return fmt::format("it wrote to the input `{}`", param.name);
    }
  }
  return MissedWrite(test, module, workspace_bytes);
}

std::optional<std::string> Harness::Check(Module& module, int64_t workspace_bytes) {
  for (const Buffer& buffer : buffers_)
    device_.Upload(buffer.written.span, buffer.written_on_host.data());
  // The random inputs go last, which leaves them loaded for timing.
  for (auto test = tests_.rbegin(); test != tests_.rend(); ++test) {
    if (auto problem = CheckOn(**test, module, workspace_bytes)) return problem;
  }
  return std::nullopt;
}

double Harness::Time(Module& module, int64_t workspace_bytes) {
  return module.Time(Bind(*tests_[0], workspace_bytes));
}

}  // namespace ugtune
