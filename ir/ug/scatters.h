#pragma once

#include <map>

#include "ir/ug/kernel_writer.h"
#include "ir/ug/trace.h"

namespace ugtune::ug {

// The stores of an argument, if it can be written by scatter statements alone: it has one store and
// no load, or each store adds to what the load before it read, which nothing else uses.
// By access, each has the term that it adds, or null. Empty if the argument is not such.
std::map<int, Expr> ScattersInto(Trace& trace, int argument);

// The statement for a store that adds its value, or else writes it, within `span`.
Draft::Output ScatterOutput(Trace& trace, const Access& store, Interval span, bool adds);

// `access` at every offset that its data may give.
Access AtAnyData(Trace& trace, Access access);

}  // namespace ugtune::ug
