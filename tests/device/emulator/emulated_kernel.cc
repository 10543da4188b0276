#include "tests/device/emulator/emulated_kernel.h"

#include <google/protobuf/text_format.h>
#include <gtest/gtest.h>

#include <memory>

#include "base/util.h"
#include "device/compile/compiler.h"
#include "device/devices.h"

namespace ugtune::test {

std::string EmulatedKernel::Run() {
  v1::Artifact artifact;
  artifact.set_backend(v1::BACKEND_EMULATOR);
  artifact.set_source(source);
  v1::Launch& launch = *artifact.add_launches();
  launch.set_entry("k");
  launch.mutable_grid()->set_x(blocks);
  launch.mutable_block()->set_x(threads);
  launch.set_shared_bytes(shared_bytes);
  launch.mutable_arguments()->Add(arguments.begin(), arguments.end());
  Compile(artifact);
  Bindings bindings;
  for (std::string& buffer : buffers) bindings.params.push_back({buffer.data(), Count(buffer)});
  try {
    const std::unique_ptr<Device> device = OpenDevice("emu");
    const std::unique_ptr<Module> module = device->Load(artifact);
    module->Run(bindings);
    counts = module->counts();
  } catch (const Fault& fault) {
    return fault.what();
  }
  return "";
}

std::string EmulatedKernel::RunWith(const std::string& right, const std::string& wrong) const {
  const size_t at = source.find(right);
  if (at == std::string::npos || at != source.rfind(right)) {
    ADD_FAILURE() << "the source must have this once: " << right;
    return "";
  }
  EmulatedKernel changed = *this;
  changed.source.replace(at, right.size(), wrong);
  return changed.Run();
}

v1::Argument ArgumentOf(const std::string& text) {
  v1::Argument argument;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &argument)) << text;
  return argument;
}

IntegerMatrix::IntegerMatrix(int rows, int columns) : rows(rows), columns(columns) {
  for (int i = 0; i < rows * columns; ++i)
    values.push_back(static_cast<int>(Mix(Mix(rows, columns), i) % 31) - 15);
}

std::string IntegerMatrix::As(DType type) const {
  std::string bytes(values.size() * SizeOf(type), 0);
  for (int i = 0; i < Count(values); ++i) {
    IsFloat(type) ? StoreReal(bytes.data(), i, type, values[i])
                  : StoreInt(bytes.data(), i, type, values[i]);
  }
  return bytes;
}

IntegerMatrix IntegerMatrix::Transposed() const {
  IntegerMatrix result(columns, rows);
  for (int i = 0; i < Count(values); ++i) result.values[i] = At(i % rows, i / rows);
  return result;
}

IntegerMatrix IntegerMatrix::Times(const IntegerMatrix& other) const {
  IntegerMatrix result(rows, other.columns);
  for (int i = 0; i < Count(result.values); ++i) {
    result.values[i] = 0;
    for (int k = 0; k < columns; ++k)
      result.values[i] += At(i / other.columns, k) * other.At(k, i % other.columns);
  }
  return result;
}

}  // namespace ugtune::test
