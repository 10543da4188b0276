#include "tests/support/ssa_program.h"

#include <cmath>
#include <set>

#include "base/util.h"
#include "ir/front_end.h"
#include "ir/reference/reference.h"

namespace ugtune::test {
namespace {

class SsaInterpreter {
 public:
  SsaInterpreter(const nlohmann::json& ssa, Buffers& buffers) : ssa_(ssa), buffers_(buffers) {}

  bool RunsWithoutRace() {
    for (block_ = 0; block_ < ssa_["grid"]; ++block_) {
      locals_.clear();
      std::vector<SsaThread> threads(ssa_["block"].get<int>());
      while (threads[0].line < Count(ssa_["instrs"])) {
        for (thread_ = 0; thread_ < Count(threads); ++thread_) RunToBarrier(threads[thread_]);
        const int line = threads[0].line - 1;
        if (ssa_["instrs"][line].contains("ReduceLocal")) {
          ReduceOver(threads, line);
        } else {
          ++phase_;
        }
      }
    }
    return !raced_;
  }

 private:
  struct Number {
    double value = 0;
    bool integer = true;
  };
  struct SsaThread {
    int line = 0;
    std::map<int, Number> values;
  };
  struct Touch {
    int block, thread, phase;
    bool writes;
  };

  static Number Constant(const nlohmann::json& c) {
    return c.contains("I32") ? Number{c["I32"]} : Number{RoundTo(c["F32"], DType::kF32), false};
  }

  static Number Arithmetic(const std::string& op, Number a, Number b) {
    const double x = a.value;
    const double y = b.value;
    EXPECT_EQ(a.integer, b.integer);
    EXPECT_FALSE(op == "Div" && a.integer && y == 0);
    const std::map<std::string, double> results = {
        {"Add", x + y}, {"Sub", x - y},           {"Mul", x * y},           {"Div", x / y},
        {"Neg", -x},    {"Min", std::fmin(x, y)}, {"Max", std::fmax(x, y)}, {"Exp", std::exp(x)},
        {"Sum", x + y}, {"Mod", std::fmod(x, y)}};
    return {a.integer ? std::trunc(results.at(op)) : RoundTo(results.at(op), DType::kF32),
            a.integer};
  }

  void ReduceOver(std::vector<SsaThread>& threads, int line) const {
    Number total = threads[0].values[line];
    for (int i = 1; i < Count(threads); ++i)
      total = Arithmetic(ssa_["instrs"][line]["ReduceLocal"]["op"], total, threads[i].values[line]);
    for (SsaThread& thread : threads) thread.values[line] = total;
  }

  double& Element(int line, Number offset, bool writes) {
    const nlohmann::json& instr = ssa_["instrs"][line];
    const bool local = instr.contains("DefineLocal");
    const int id = local ? -1 - line : instr["DefineGlobal"]["index"].get<int>();
    if (local) locals_[line].resize(instr["DefineLocal"]["size"]);
    std::vector<Touch>& touches = touches_[{id, local ? block_ : 0, offset.value}];
    for (const Touch& t : touches) {
      raced_ |=
          (writes || t.writes) && (t.block != block_ || (t.thread != thread_ && t.phase == phase_));
    }
    touches.push_back({block_, thread_, phase_, writes});
    return (local ? locals_[line] : buffers_[id]).at(static_cast<int64_t>(offset.value));
  }

  // It also stops at a ReduceLocal, with its own term as that line's value.
  void RunToBarrier(SsaThread& thread) {
    const auto get = [&](const nlohmann::json& a) {
      return a.contains("Var") ? thread.values.at(a["Var"]) : Constant(a["Const"]);
    };
    const nlohmann::json& instrs = ssa_["instrs"];
    while (thread.line < Count(instrs)) {
      const int line = thread.line++;
      if (instrs[line] == "Barrier") return;
      if (instrs[line] == "EndIf") continue;
      const std::string kind = instrs[line].begin().key();
      const nlohmann::json& f = instrs[line].front();
      Number& out = thread.values[line];
      if (kind == "Special") out = {static_cast<double>(f == "GridIdx" ? block_ : thread_)};
      if (kind == "Const" || kind == "DefineAcc") out = Constant(f);
      if (kind == "Assign") thread.values[f["dst"]] = get(f["src"]);
      if (kind == "Unary") out = Arithmetic(f["op"], get(f["arg"]), get(f["arg"]));
      if (kind == "Binary") out = Arithmetic(f["op"], get(f["lhs"]), get(f["rhs"]));
      if (kind == "Store") Element(f["dst"], get(f["offset"]), true) = get(f["value"]).value;
      if (kind == "Load") {
        out = {Element(f["src"], get(f["offset"]), false),
               instrs[f["src"].get<int>()].front()["dtype"] == "PtrI32"};
      }
      if (kind == "ReduceLocal") {
        out = get(f["arg"]);
        return;
      }
      if (kind == "If" && get(f["cond"]).value == 0) thread.line = f["end_idx"].get<int>() + 1;
      if (kind == "Range") {
        out = get(f["lo"]);
        if (out.value >= get(f["up"]).value) thread.line = f["end_idx"].get<int>() + 1;
      }
      if (kind == "EndRange") {
        const int start = f["start_idx"];
        const nlohmann::json& range = instrs[start]["Range"];
        thread.values[start].value += range.value("step", 1);
        if (thread.values[start].value < get(range["up"]).value) thread.line = start + 1;
      }
    }
  }

  const nlohmann::json& ssa_;
  Buffers& buffers_;
  std::map<int, std::vector<double>> locals_;
  std::map<std::tuple<int, int, double>, std::vector<Touch>> touches_;
  int block_ = 0;
  int thread_ = 0;
  int phase_ = 0;
  bool raced_ = false;
};

std::string StoredAs(DType type, const std::vector<double>& values) {
  std::string bytes(values.size() * SizeOf(type), '\0');
  for (int i = 0; i < Count(values); ++i) {
    IsFloat(type) ? StoreReal(bytes.data(), i, type, values[i])
                  : StoreInt(bytes.data(), i, type, static_cast<int64_t>(values[i]));
  }
  return bytes;
}

}  // namespace

SsaProgram::SsaProgram(int args, int grid, int block)
    : json_({{"grid", grid}, {"block", block}, {"instrs", nlohmann::json::array()}}) {
  for (int i = 0; i < args; ++i) Push({{"DefineGlobal", {{"index", i}, {"dtype", "PtrF32"}}}});
}

SsaProgram::Value SsaProgram::Push(nlohmann::json instr) {
  json_["instrs"].push_back(std::move(instr));
  return Value(nlohmann::json{{"Var", json_["instrs"].size() - 1}});
}

void SsaProgram::Assign(const Value& acc, const Value& value) {
  Push({{"Assign", {{"dst", acc.line()}, {"src", value.json}}}});
}

SsaProgram::Value SsaProgram::Op(const char* op, const Value& lhs, const Value& rhs) {
  return Push({{"Binary", {{"op", op}, {"lhs", lhs.json}, {"rhs", rhs.json}, {"dtype", "F32"}}}});
}

SsaProgram::Value SsaProgram::Exp(const Value& arg) {
  return Push({{"Unary", {{"op", "Exp"}, {"arg", arg.json}, {"dtype", "F32"}}}});
}

SsaProgram::Value SsaProgram::Load(int buffer, const Value& offset) {
  return Push({{"Load", {{"src", buffer}, {"offset", offset.json}, {"dtype", "F32"}}}});
}

void SsaProgram::Store(int buffer, const Value& offset, const Value& value) {
  Push({{"Store",
         {{"dst", buffer}, {"offset", offset.json}, {"value", value.json}, {"dtype", "F32"}}}});
}

void SsaProgram::For(const Value& low, const Value& high, const std::function<void(Value)>& body,
                     int step) {
  const Value counter = Push({{"Range", {{"lo", low.json}, {"up", high.json}}}});
  if (step != 1) json_["instrs"][counter.line()]["Range"]["step"] = step;
  body(counter);
  const int end = Push({{"EndRange", {{"start_idx", counter.line()}}}}).line();
  json_["instrs"][counter.line()]["Range"]["end_idx"] = end;
}

void SsaProgram::If(const Value& test, const std::function<void()>& body) {
  const int start = Push({{"If", {{"cond", test.json}}}}).line();
  body();
  const int end = Push("EndIf").line();
  json_["instrs"][start]["If"]["end_idx"] = end;
}

SsaProgram::Value SsaProgram::ReduceLocal(const char* op, const Value& arg) {
  return Push({{"ReduceLocal", {{"op", op}, {"arg", arg.json}, {"dtype", "F32"}}}});
}

Kernel SsaProgram::Read() const { return ReadSsaText(json_.dump()); }

Kernel ReadSsaText(const std::string& text, int grid, int block) {
  v1::Kernel message;
  v1::SsaJson& json = *message.mutable_ssa_json();
  json.set_text(text);
  json.set_file_name("k.json");
  json.set_grid(grid);
  json.set_block(block);
  return ReadKernel(message);
}

std::optional<Buffers> Interpret(const nlohmann::json& ssa, Buffers buffers) {
  return SsaInterpreter(ssa, buffers).RunsWithoutRace() ? std::optional(buffers) : std::nullopt;
}

Buffers SomeBuffers(const Kernel& kernel, int seed) {
  Buffers buffers;
  for (const Param& param : kernel.params) {
    std::vector<double>& buffer = buffers.emplace_back(param.elements());
    for (size_t i = 0; i < buffer.size(); ++i) {
      const double number = static_cast<double>(Mix(Mix(seed, buffers.size()), i) % 15) - 7;
      buffer[i] = IsFloat(param.type) ? number / 4 : number;
    }
  }
  return buffers;
}

void ExpectRunsGive(const Kernel& kernel, const Buffers& before, const Buffers& after) {
  std::vector<std::string> arguments;
  arguments.reserve(before.size());
  for (int i = 0; i < Count(before); ++i)
    arguments.push_back(StoredAs(kernel.params[i].type, before[i]));
  for (const Target& target : {RunnableCpuTargets()[0], Target::Named("sm_90")}) {
    const std::vector<std::string> found = Execute(kernel, target, arguments);
    for (int i = 0; i < Count(after); ++i) {
      const DType type = kernel.params[i].type;
      for (int element = 0; element < Count(after[i]); ++element) {
        ASSERT_EQ(IsFloat(type) ? LoadReal(found[i].data(), element, type)
                                : static_cast<double>(LoadInt(found[i].data(), element, type)),
                  after[i][element])
            << "arg " << i << ", element " << element << ", on " << target.name << "\n"
            << PrintKernel(kernel);
      }
    }
  }
}

void ExpectReferenceGives(const Kernel& kernel, const Buffers& before, const Buffers& after) {
  const auto stored = [&](const Buffers& buffers, int param) {
    return StoredAs(kernel.params[param].type, buffers[param]);
  };
  std::deque<std::string> inputs;
  std::vector<const void*> pointers;
  pointers.reserve(before.size());
  for (int i = 0; i < Count(before); ++i)
    pointers.push_back(inputs.emplace_back(stored(before, i)).data());
  Reference reference(kernel, pointers);
  for (int param = 0; param < Count(before); ++param) {
    const std::string found = stored(after, param);
    for (int element = 0; element < Count(before[param]); ++element) {
      std::optional<Bounded> expected;
      for (const Statement& statement : kernel.statements) {
        const auto point =
            statement.output == param ? statement.written.PointOf(element) : std::nullopt;
        if (point) expected = reference.Evaluate(statement, *point);
      }
      ASSERT_TRUE(expected ? Allows(*expected, found.data(), element, kernel.params[param].type)
                           : after[param][element] == before[param][element])
          << "arg " << param << ", element " << element << " is " << after[param][element]
          << ", not " << (expected ? expected->real : before[param][element]) << "\n"
          << PrintKernel(kernel);
    }
  }
}

}  // namespace ugtune::test
