#pragma once

#include <map>
#include <set>
#include <vector>

#include "ir/ug/index_solver.h"
#include "ir/ug/ssa.h"

namespace ugtune::ug {

struct Memory {
  DType type = DType::kF32;
  std::string name;
  int64_t local_size = -1;  // Not negative for a block's own.
  bool written = false;

  bool IsLocal() const { return local_size >= 0; }
};

// A load or a store, for every block, thread and step of the loops around it.
struct Access {
  int line = 0;
  int memory = 0;
  Expr index = nullptr;
  Expr value = nullptr;    // Null for a load.
  Expr guard = nullptr;    // Whether it runs, in Ifs and in loops whose bounds vary.
  std::vector<int> loops;  // Their counters, outermost first.
  Expr time = nullptr;     // Grows as a thread runs on.
  Expr phase = nullptr;    // The barriers passed so far.
};

// What one thread does, with each loop's body run once on a symbolic counter. A load from memory
// that the kernel writes is left as a kRead of its position in `accesses`, at VarsOf that access.
struct Trace {
  static constexpr int kBlock = 0;
  static constexpr int kThread = 1;

  Builder builder;
  IndexSolver solver{builder};
  std::vector<Memory> memories;  // The arguments come first.
  std::vector<Access> accesses;
  std::vector<int64_t> extents;   // By variable.
  std::map<int, int> loop_lines;  // By counter.
  // The memories whose stores at offsets from data an earlier trace found to be no plain scatters.
  std::set<int> not_scattered;

  Expr Var(int id) { return builder.Var(id, extents[id]); }
  Expr NewVar(int64_t extent);
  // Those that are longer than 1, in the order in which they count time.
  std::vector<int> VarsOf(const Access& access) const;
  Expr ReadOf(int access);
  Expr OffsetOf(const Access& access);  // Its index, as a sum where it can be one.
  // Puts `access` in one more loop, and gives a value that takes there every value that `term`
  // may. Null if those are too many.
  Expr LoopOverValues(Expr term, Access& access);
  Expr Reduce(Op op, Expr term, const std::vector<Expr>& vars);
};

// Thrown where a loop's steps depend on each other in a way that has no index form.
struct OrderMatters {
  int loop_line = 0;
  std::string reason;
};

// Fills a trace that has no accesses yet. The loops at the lines `unrolled` are written out.
void Execute(const Ssa& ssa, const std::map<int, std::string>& unrolled, Trace& trace);

// A loop whose body has just been traced.
struct TracedLoop {
  int line = 0;
  Expr counter = nullptr;
  Expr guard = nullptr;  // Its own.
  Expr first = nullptr;  // The counter's first value.
  Expr trips = nullptr;
  int first_access = 0;
};

// An accumulator that a loop assigns. In the body, `start` stood for its value as a step begins.
struct Carried {
  int line = 0;
  Expr before = nullptr;
  Expr start = nullptr;
  Expr value = nullptr;  // As a step ends; and after CloseLoop, as the loop does.
};

// Turns what a loop carries from step to step, in accumulators or in memory, into index form.
void CloseLoop(const Ssa& ssa, Trace& trace, const TracedLoop& loop, std::vector<Carried>& carried);

}  // namespace ugtune::ug
