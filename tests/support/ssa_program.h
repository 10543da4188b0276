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

  void HoldIntegers(int arg) { json_["instrs"][arg]["DefineGlobal"]["dtype"] = "PtrI32"; }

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
  Value Clamp(const Value& a, int last) { return Op("Min", Op("Max", a, 0), last); }
  Value ReduceLocal(const char* op, const Value& arg);
  Value Load(int buffer, const Value& offset);
  void Store(int buffer, const Value& offset, const Value& value);
  void For(const Value& low, const Value& high, const std::function<void(Value)>& body,
           int step = 1);
  void If(const Value& test, const std::function<void()>& body);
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
// Runs the kernel on the CPU and in the emulator, and expects just the values of `after`.
void ExpectRunsGive(const Kernel& kernel, const Buffers& before, const Buffers& after);
// Checks `after` against the reference's outputs, element by element, and what is not written too.
void ExpectReferenceGives(const Kernel& kernel, const Buffers& before, const Buffers& after);

}  // namespace ugtune::test
