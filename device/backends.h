#pragma once

#include "device/inspector.h"
#include "device/launcher.h"

// The pieces behind device.h, launcher.h and compiler.h. Without the CUDA toolkit, no_cuda.cc has
// the last five.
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
v1::Device DescribeCpu();
std::unique_ptr<Launcher> LoadForCpu(const v1::Artifact& artifact);
std::unique_ptr<Device> OpenEmulator();

std::unique_ptr<Device> OpenGpu(int ordinal);
std::vector<v1::Device> DescribeGpus();
std::unique_ptr<Launcher> LoadForGpu(const v1::Artifact& artifact);
// Sets the binary and the resource figures; or, if `ptx` is given, just fills that.
void CompileWithNvrtc(v1::Artifact& artifact, std::string* ptx);
std::string NvrtcVersion();

}  // namespace ugtune
