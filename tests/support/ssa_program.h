#pragma once

#include <functional>
#include <nlohmann/json.hpp>

#include "tests/support/support.h"

namespace ugtune::test {

// Writes ug's SSA as JSON. Each method adds an instruction and gives its value.
class SsaProgram {
 public:
  struct Value {
    Value(int number) : json({{"Const", {{"I32", number}}}}) {}
    Value(double number) : json({{"Const", {{"F32", number}}}}) {}
    explicit Value(nlohmann::json operand) : json(std::move(operand)) {}
    int line() const { return json["Var"]; }
    nlohmann::json json;
  };

  // The arguments hold f32, and are at lines 0, 1, ...
  explicit SsaProgram(int args, int grid = 1, int block = 1);

  Value Block() { return Push({{"Special", "GridIdx"}}); }
  Value Thread() { return Push({{"Special", "LocalIdx"}}); }
  int Local(int size) {
    return Push({{"DefineLocal", {{"size", size}, {"dtype", "PtrF32"}}}}).line();
  }
  Value Acc(const Value& start) { return Push({{"DefineAcc", start.json["Const"]}}); }
  void Assign(const Value& acc, const Value& value);
  Value Op(const char* op, const Value& lhs, const Value& rhs);
  Value Exp(const Value& arg);
  // a * b + c
  Value At(const Value& a, const Value& b, const Value& c) { return Op("Add", Op("Mul", a, b), c); }
  Value Mod(const Value& a, int n) { return Op("Sub", a, Op("Mul", Op("Div", a, n), n)); }
  Value Load(int buffer, const Value& offset);
  void Store(int buffer, const Value& offset, const Value& value);
  void For(const Value& low, const Value& high, const std::function<void(Value)>& body);
  void Barrier() { Push("Barrier"); }

  const nlohmann::json& json() const { return json_; }
  Kernel Read() const;

 private:
  Value Push(nlohmann::json instr);

  nlohmann::json json_;
};

Kernel ReadSsaText(const std::string& text, int grid = 0, int block = 0);

// A buffer for each argument. Whole numbers stand for i32.
using Buffers = std::vector<std::vector<double>>;

// Runs an SSA with its "grid" and "block", one thread after another from barrier to barrier, as
// CUDA may. Gives nothing if two threads race.
std::optional<Buffers> Interpret(const nlohmann::json& ssa, Buffers buffers);
// Small multiples of 1/4, so that sums of them are exact in any order.
Buffers SomeBuffers(const Kernel& kernel, int seed = 0);
// Checks `after` against the reference's outputs, element by element, and what is not written too.
void ExpectReferenceGives(const Kernel& kernel, const Buffers& before, const Buffers& after);

}  // namespace ugtune::test
