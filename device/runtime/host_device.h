#pragma once

#include "device/runtime/inspector.h"

namespace ugtune {

// A device whose memory is the host's.
class HostDevice : public Device {
 public:
  std::shared_ptr<char> Allocate(int64_t bytes) override;
  void Upload(Span to, const void* from) override;
  void Repeat(Span to, Span pattern) override;
  void Fill(Span to, uint8_t byte) override;
  std::string_view View(Span span) override { return {span.data, static_cast<size_t>(span.bytes)}; }
  Inspector& inspector() override { return inspector_; }

 private:
  HostInspector inspector_;
};

std::unique_ptr<Device> OpenCpu();
v1::Device DescribeCpu();  // All but its caches, its compiler and its target.

}  // namespace ugtune
