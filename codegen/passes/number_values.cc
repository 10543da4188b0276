#include <algorithm>
#include <set>
#include <unordered_set>

#include "codegen/passes/passes.h"

namespace ugtune {
namespace {

bool IsLiteral(Expr value) {
  if (value->op == Op::kSplat || value->op == Op::kPack)
    return std::ranges::all_of(value->args, IsLiteral);
  return value->IsConst();
}

class Numberer {
 public:
  explicit Numberer(const Routine& routine) : routine_(routine) {}

  // `loop` is the one whose body this is, if any. Nothing is hoisted out of anything else.
  Block Scoped(const Block& block, const For* loop) {
    scopes_.emplace_back();
    if (loop != nullptr) {
      scopes_.back().loop = loop;
      scopes_.back().written = WrittenBy(block);
      for (const int buffer : scopes_.back().written) Forget(buffer);
    }
    for (const Stmt& stmt : block) {
      stmt.Visit([&](const Assign& assign) { Add(assign); },
                 [&](const Intrinsic& call) { Add(call); },
                 [&](const For& inner) {
                   Name(inner.begin);
                   Name(inner.end);
                   Emit(For{inner.var, inner.begin, inner.end, false, Scoped(inner.body, &inner)});
                 },
                 [&](const If& branch) {
                   Name(branch.test);
                   Emit(If{branch.test, Scoped(branch.then, nullptr),
                           Scoped(branch.otherwise, nullptr), branch.usual});
                 },
                 [&](const auto& other) { Emit(other); });
    }
    Block result = std::move(scopes_.back().statements);
    scopes_.pop_back();
    return result;
  }

 private:
  struct Scope {
    const For* loop = nullptr;
    std::set<int> written;
    std::unordered_set<Expr> named;
    std::unordered_map<int, std::vector<Expr>> readers;  // Of each buffer, among `named`.
    Block statements;
  };

  void Emit(Stmt stmt) { scopes_.back().statements.push_back(std::move(stmt)); }

  void Forget(int buffer) {
    for (Scope& scope : scopes_) {
      for (const Expr reader : scope.readers[buffer]) scope.named.erase(reader);
      scope.readers[buffer].clear();
    }
  }

  void NameIndex(Expr index) { Name(SplitOffset(*routine_.builder, index).first); }

  void NameOperands(Expr value) {
    const bool loads = value->op == Op::kLoad || value->op == Op::kLoadMatrix;
    for (int i = 0; i < Count(value->args); ++i)
      (loads && i == 0) ? NameIndex(value->args[i]) : Name(value->args[i]);
  }

  void Name(Expr value) {
    if (value->op == Op::kVar || value->op == Op::kScalar || IsLiteral(value) ||
        std::ranges::any_of(scopes_,
                            [&](const Scope& scope) { return scope.named.contains(value); })) {
      return;
    }
    NameOperands(value);
    auto scope = scopes_.rbegin();
    while (scope->loop != nullptr && !value->Uses(scope->loop->var) &&
           !Intersects(value->buffers, scope->written)) {
      ++scope;
    }
    scope->statements.emplace_back(Let{value});
    scope->named.insert(value);
    for (const int buffer : value->buffers) scope->readers[buffer].push_back(value);
  }

  // A write goes out as soon as its value is there, which frees the register, unless a later value
  // of the same statement must still see the buffer as it was.
  void Add(const Assign& assign) {
    const std::set<int> read = ReadBy({assign});
    Assign held;
    for (const Write& write : assign.writes) {
      NameIndex(write.index);
      write.IsAsynchronous() ? NameOperands(write.value) : Name(write.value);
      Name(write.mask);
      if (read.contains(write.buffer) && write.kind != Write::Kind::kPrefetch) {
        held.writes.push_back(write);
      } else {
        Emit(Assign{.writes = {write}});
      }
    }
    if (!held.writes.empty()) Emit(held);
    for (const int buffer : WrittenBy({assign})) Forget(buffer);
  }

  void Add(const Intrinsic& call) {
    for (const Intrinsic::Operand& operand : call.operands)
      operand.kind == Intrinsic::Operand::Kind::kValue ? Name(operand.value)
                                                       : NameIndex(operand.value);
    Emit(call);
    for (const int buffer : call.writes) Forget(buffer);
  }

  const Routine& routine_;
  std::vector<Scope> scopes_;
};

}  // namespace

Block NumberValues(Routine& routine, const Target& /*target*/) {
  return Numberer(routine).Scoped(routine.body, nullptr);
}

}  // namespace ugtune
