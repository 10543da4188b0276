#pragma once

#include <string>

namespace ugtune::test {

// A small kernel in f64, with every function and fold, and reads and stores at every kind of index.
// It is smooth at almost all inputs in -1..1. Some have the run-time size N, from 1 to 9.
std::string RandomDifferentiableKernel(int seed);

}  // namespace ugtune::test
