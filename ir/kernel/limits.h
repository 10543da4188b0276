#pragma once

#include <cstddef>
#include <cstdint>

// What a kernel may not exceed, in any language. docs/languages.md lists these.
namespace ugtune {

// These keep every index computation far from wrapping.
constexpr int64_t kMostElements = int64_t{1} << 40;
constexpr int64_t kMostLoopPoints = int64_t{1} << 52;

// These keep recursion within the stack.
constexpr int kMostDepth = 2000;
constexpr int kMostNesting = 256;  // Of brackets and unary operators.
constexpr int kMostLoopDepth = 64;

// These keep time and memory in step with the input. The largest model kernels that we know have
// 1,400 nodes, rank 11 and 24 buffers.
constexpr size_t kMostTextBytes = 32 << 20;
constexpr int kMostNodes = 1'000'000;  // As sent, and again with temporaries written out.
constexpr int kMostRank = 64;          // Of a buffer, and of the loops around a value.
constexpr int kMostParams = 1024;
constexpr int kMostRunTimeSizes = 64;
constexpr int kMostFormulaNodes = 256;  // Of a size, with the sizes that it names written out.
constexpr int kMostAxes = 65536;
constexpr int kMostStatements = 4096;  // That write outputs. The same for reductions.

// A graph in the notation has this many in place of kMostParams and kMostStatements, and any depth
// through its temporaries. Each of its parts is within the limits above.
constexpr int kMostGraphParams = 65536;

}  // namespace ugtune
