// The fuzz targets, chosen by $UG_FUZZ_TARGET. Any input must be taken or refused: nothing else
// may be thrown, and what is taken must go on through the steps that follow.
#include <google/protobuf/stubs/logging.h>

#include <cstdlib>
#include <map>

#include "base/error.h"
#include "client/cli/npy.h"
#include "ir/front_end.h"
#include "ir/kernel/sizes.h"
#include "ir/notation/notation.h"
#include "tests/support/verify.h"

namespace ugtune {
namespace {

void Key(const v1::Kernel& message) {
  for (const Kernel& kernel : ReadKernels(message)) {
    PrintKernel(kernel);
    WorkOf(Canonicalize(kernel));
    if (!kernel.sizes.empty()) Canonicalize(AtSizes(kernel, Map(kernel.sizes, &Size::least)));
  }
}

void FuzzNotation(const std::string& input) {
  v1::Kernel message;
  message.mutable_notation()->set_text(input);
  Key(message);
}

// The first three bytes are the target, the kernel and a line end.
void FuzzSchedule(const std::string& input) {
  static const std::vector<Kernel> kKernels = ParseNotation(R"(
    kernel product(a: f16[48, 40], b: f16[40, 72]) -> (y: f32[48, 72]) {
      axis i: 48, j: 72, k: 40
      y[i, j] = sum[k](f32(a[i, k]) * f32(b[k, j]))
    }
    kernel softmax(x: f32[30, 70]) -> (y: f32[30, 70]) {
      axis r: 30, c: 70
      e[r, c] = exp(x[r, c] - max[c](x[r, c]))
      y[r, c] = e[r, c] / sum[c](e[r, c])
    })");
  static const std::vector<Program> kPrograms = {Canonicalize(kKernels[0]),
                                                 Canonicalize(kKernels[1])};
  if (input.size() < 3) return;
  Target target = Target::Named((input[0] & 1) == 0 ? "avx512" : "sm_90");
  target.cores = 2;
  const Program& program = kPrograms[input[1] & 1];
  const Schedule schedule = ParseSchedule(program, input.substr(3));
  const std::string text = PrintSchedule(program, schedule);
  if (PrintSchedule(program, ParseSchedule(program, text)) != text)
    Broken("a schedule did not print back");
  test::GenerateVerified(MakePlan(program, schedule, target));
}

void FuzzSsa(const std::string& input) {
  v1::Kernel message;
  message.mutable_ssa_json()->set_text(input);
  ug::CostPerThread(ug::ReadSsaJson(message.ssa_json()));
  Key(message);
}

void FuzzProtobuf(const std::string& input) {
  const google::protobuf::LogSilencer quiet;
  if (v1::Kernel message; message.ParseFromString(input)) Key(message);
}

void FuzzNpy(const std::string& input) {
  const NpyArray array = ParseNpy(input, "x.npy");
  if (ParseNpy(PrintNpy(array), "y.npy").data != array.data) Broken("an array did not print back");
}

}  // namespace
}  // namespace ugtune

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace ugtune;
  static const auto kTarget =
      std::map<std::string, void (*)(const std::string&)>{{"notation", FuzzNotation},
                                                          {"schedule", FuzzSchedule},
                                                          {"ssa", FuzzSsa},
                                                          {"protobuf", FuzzProtobuf},
                                                          {"npy", FuzzNpy}}
          .at(std::getenv("UG_FUZZ_TARGET") != nullptr ? std::getenv("UG_FUZZ_TARGET")
                                                       : "notation");
  try {
    kTarget({reinterpret_cast<const char*>(data), size});
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kInvalidInput) throw;
  }
  return 0;
}
