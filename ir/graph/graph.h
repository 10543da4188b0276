#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "ir/kernel/kernel.h"

namespace ugtune {

// A large kernel, cut into small ones that run one after another. See docs/graphs.md.
struct Graph {
  // An ordinary kernel. Its names are neutral, so equal layers of any model have equal texts.
  struct Part {
    std::string text;                            // In the notation.
    std::map<std::string, std::string> strides;  // As in NotationOptions.
    Kernel kernel;                               // What those parse to.
  };

  // Dense memory that one step fills, or several in a row, and that later steps read.
  struct Buffer {
    std::string name;  // The temporary of the whole that it holds.
    Formula bytes;     // Of the whole's sizes. It need not rise with them.
    // Setup steps write it, and others read it, so it lasts from call to call. Its size is fixed.
    bool kept = false;
  };

  struct Argument {
    enum class Kind {
      kParam,   // Of the whole: a buffer, with its layout, or a scalar.
      kBuffer,  // One of `buffers`.
      kNothing  // An input with no elements, which only gives the part a run-time size.
    };
    Kind kind = Kind::kNothing;
    int position = 0;
    bool operator==(const Argument&) const = default;
  };

  struct Step {
    std::string name;  // The statement of the whole that has most of its work.
    int part = 0;
    std::vector<Argument> arguments;  // For each parameter of the part. No two are the same memory.
    std::vector<Formula> sizes;       // For each run-time size of the part, from the whole's.
  };

  std::vector<Part> parts;  // Distinct.
  std::vector<Buffer> buffers;
  std::vector<Step> steps;  // In the order in which they must run.
  // The first so many steps read only constants, write only buffers, and have no run-time size.
  int setup = 0;
};

// True if the kernel is best run as a graph. It takes linear time.
bool IsGraph(const Kernel& kernel);

// Takes any kernel, in linear time, and gives the same graph for the same kernel. A part's
// parameter is `const` if it is bound to a constant of the whole or, after the setup, to a kept
// buffer.
Graph CutKernel(const Kernel& kernel);

// The parts' texts and the steps, for people.
std::string PrintGraph(const Kernel& whole, const Graph& graph);

}  // namespace ugtune
