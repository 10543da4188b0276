#pragma once

#include <string>

namespace ugtune::test {

// A kernel in the notation, with reductions, masks, divided indices and several types.
// `spelling` changes its names, its temporaries, its unit axes and every order that means nothing.
// A `mutation` other than 0 changes one operator, constant, buffer or axis.
std::string RandomKernel(int seed, int spelling = 0, int mutation = 0);

}  // namespace ugtune::test
