#pragma once

#include <map>
#include <nlohmann/json.hpp>
#include <vector>

#include "ir/expr/builder.h"

namespace ugtune {

// Writes ug's SSA instructions, for f32 and i32 values. ug has no comparison, no branch and no
// cast: a test on indices becomes a 0 or 1 by Min and Max, and picks a float through local memory.
//
// A kLoad's or a store's id is a buffer's line, and a kScalar's an accumulator's.
class SsaWriter {
 public:
  using Json = nlohmann::ordered_json;

  SsaWriter(Builder& builder, int64_t threads) : b_(builder), threads_(threads) {}

  int DefineGlobal(int index, DType type);
  // All locals come before the first value.
  int DefineLocal(int64_t size, DType type);
  void NeedFloatSelects() { slots_ = DefineLocal(2 * threads_, DType::kF32); }
  Expr Block(int64_t blocks) { return Special("GridIdx", blocks); }
  Expr Thread() { return thread_ = Special("LocalIdx", threads_); }

  Expr DefineAcc(Expr start);
  void Assign(Expr accumulator, Expr value);
  // Computes a value here, for the instructions after it.
  void Evaluate(Expr value) { Operand(value); }
  void Store(int buffer, Expr index, Expr value);
  void Barrier() { Add("Barrier"); }
  // Gives the counter. No loop is empty, and all threads leave it together.
  Expr BeginLoop(int64_t steps);
  void EndLoop();

  const Json& instrs() const { return instrs_; }

 private:
  int Add(Json instr);
  Expr Special(const char* name, int64_t extent);
  Json Operand(Expr value);
  Json Compute(Expr value);
  Json Binary(const char* op, const Json& lhs, const Json& rhs, DType type = DType::kI32);
  Json Load(int buffer, const Json& offset, DType type);
  Json Pick(const Json& test, const Json& chosen, const Json& other, DType type);
  Json Compare(Expr test);
  Json Divide(Expr value);

  Builder& b_;
  int64_t threads_;
  Expr thread_ = nullptr;
  int slots_ = -1;
  Json instrs_ = Json::array();
  std::vector<int> open_loops_;
  std::vector<std::map<Expr, Json>> scopes_ = {{}};
};

}  // namespace ugtune
