#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "ir/expr/dtype.h"
#include "ugtune/v1/artifact.pb.h"

namespace ugtune::test {

// CUDA source that a test wrote, whose entry is `k`.
struct EmulatedKernel {
  std::string source;
  int blocks = 1;
  int threads = 128;
  int shared_bytes = 0;
  std::vector<v1::Argument> arguments;
  std::vector<std::string> buffers;  // And scalars. A run changes them.
  v1::EmulatorCounts counts;

  // Gives the fault, if any.
  std::string Run();
  // The same of a copy, with the one place in its source that has `right` changed.
  std::string RunWith(const std::string& right, const std::string& wrong) const;
};

// From the text format.
v1::Argument ArgumentOf(const std::string& text);

// Row-major, of small integers, which every type holds and whose products sum exactly.
struct IntegerMatrix {
  IntegerMatrix(int rows, int columns);

  int At(int row, int column) const { return values[row * columns + column]; }
  std::string As(DType type) const;
  IntegerMatrix Transposed() const;
  IntegerMatrix Times(const IntegerMatrix& other) const;

  int rows;
  int columns;
  std::vector<int> values;
};

}  // namespace ugtune::test
