#include "codegen/loops/loops.h"

#include <fmt/format.h>

#include <unordered_map>

namespace ugtune {
namespace {

class LoopPrinter {
 public:
  explicit LoopPrinter(const Routine& routine) : routine_(routine) {}

  std::string Print() {
    text_ = fmt::format("launch of {} blocks, {} threads\n", routine_.blocks, routine_.threads);
    for (const Buffer& buffer : routine_.buffers) {
      if (buffer.space < Space::kLocal) continue;
      Line(1, fmt::format("{} {}: {}[{}]", buffer.space == Space::kLocal ? "local" : "registers",
                          buffer.name, Name(buffer.type), buffer.elements));
    }
    Print(routine_.body, 1);
    return text_;
  }

 private:
  void Line(int depth, const std::string& line) {
    text_ += fmt::format("{:{}}{}\n", "", 2 * depth, line);
  }
  std::string Masked(Expr mask) { return mask->IsConst(1) ? "" : " if " + Text(mask); }

  std::string Affine(Expr node) {
    std::vector<std::string> terms;
    terms.reserve(node->args.size() + 1);
    for (size_t i = 0; i < node->args.size(); ++i) {
      terms.push_back(node->ints[i] == 1
                          ? Text(node->args[i])
                          : fmt::format("{} * {}", Text(node->args[i]), node->ints[i]));
    }
    if (node->integer != 0) terms.push_back(std::to_string(node->integer));
    return fmt::format("({})", fmt::join(terms, " + "));
  }

  std::string Text(Expr node) {
    if (const auto named = names_.find(node); named != names_.end()) return named->second;
    const std::string lanes = node->lanes > 1 ? fmt::format(".x{}", node->lanes) : "";
    switch (node->op) {
      case Op::kConst:
        return IsFloat(node->type) ? fmt::format("{:g}", node->real)
                                   : std::to_string(node->integer);
      case Op::kVar: return routine_.var_names[node->var()];
      case Op::kScalar: return routine_.buffers[node->buffer()].name;
      case Op::kAffine: return Affine(node);
      case Op::kLoad:
        return fmt::format("{}[{}{}]{}", routine_.buffers[node->buffer()].name, Text(node->args[0]),
                           Masked(node->mask()), lanes);
      default: break;
    }
    std::vector<std::string> args;
    args.reserve(node->args.size());
    for (const Expr arg : node->args) args.push_back(Text(arg));
    std::string_view name = node->op == Op::kCast ? Name(node->type) : TraitsOf(node->op).name;
    if (node->op == Op::kLoadMatrix)
      args.insert(args.begin(), routine_.buffers[node->buffer()].name);
    if (node->op == Op::kReduce) name = ReductionName(node->reduction());
    if (TraitsOf(node->op).precedence > 0) return fmt::format("({} {} {})", args[0], name, args[1]);
    for (const int64_t lane : node->ints) args.push_back(std::to_string(lane));
    if (node->op == Op::kExtract || node->op == Op::kLaneXor)
      args.push_back(std::to_string(node->integer));
    return fmt::format("{}{}({})", name, lanes, fmt::join(args, ", "));
  }

  void NameValue(Expr value, int depth) {
    names_.erase(value);
    const std::string name = fmt::format("%{}", next_name_++);
    Line(depth, name + " = " + Text(value));
    names_[value] = name;
  }

  void Print(const Assign& assign, int depth) {
    std::string tile;
    for (const Expr var : assign.unrolled)
      tile += fmt::format("unroll {} < {}, ", Text(var), var->extent());
    if (assign.lane != nullptr)
      tile += fmt::format("vector {} < {}, ", Text(assign.lane), assign.lane->extent());
    if (!tile.empty()) Line(depth++, tile.substr(0, tile.size() - 2) + ":");
    // Naming what is deep and shared keeps the text in step with the size of the graph.
    const auto outer_names = names_;
    std::unordered_map<Expr, int> uses;
    const std::vector<Expr> nodes =
        Reachable(ValuesOf(assign), [&](Expr node) { return !names_.contains(node); });
    for (const Expr node : nodes) {
      for (const Expr arg : node->args) ++uses[arg];
    }
    for (const Expr node : nodes) {
      if (uses[node] > 1 && node->depth > 3 && !names_.contains(node)) NameValue(node, depth);
    }
    for (const Write& write : assign.writes) {
      if (write.kind == Write::Kind::kPrefetch) {
        Line(depth, fmt::format("prefetch {}[{}]", routine_.buffers[write.buffer].name,
                                Text(write.index)));
        continue;
      }
      Line(depth,
           fmt::format("{}[{}] {} {}{}", routine_.buffers[write.buffer].name, Text(write.index),
                       write.IsAsynchronous() ? "<-" : "=", Text(write.value), Masked(write.mask)));
    }
    names_ = outer_names;
  }

  void Print(const Block& block, int depth) {
    const auto outer_names = names_;
    for (const Stmt& stmt : block) {
      stmt.Visit([&](const Assign& assign) { Print(assign, depth); },
                 [&](const For& loop) {
                   Line(depth, fmt::format("{} {} in {}..{}:", loop.repeats ? "repeat" : "for",
                                           Text(loop.var), Text(loop.begin), Text(loop.end)));
                   Print(loop.body, depth + 1);
                 },
                 [&](const If& branch) {
                   Line(depth, fmt::format("if {}:", Text(branch.test)));
                   Print(branch.then, depth + 1);
                   if (!branch.otherwise.empty()) Line(depth, "else:");
                   Print(branch.otherwise, depth + 1);
                 },
                 [&](const Barrier&) { Line(depth, "barrier"); },
                 [&](const CopyFence& fence) {
                   Line(depth, fence.waits
                                   ? fmt::format("wait for all copies but {} groups", fence.pending)
                                   : "commit copies");
                 },
                 [&](const Let& let) { NameValue(let.value, depth); });
    }
    names_ = outer_names;
  }

  const Routine& routine_;
  std::string text_;
  std::unordered_map<Expr, std::string> names_;
  int next_name_ = 0;
};

}  // namespace

Expr Routine::NewVar(std::string name, int64_t extent) {
  var_names.push_back(fmt::format("{}_{}", std::move(name), var_names.size()));
  return builder->Var(Count(var_names) - 1, extent);
}

int Routine::NewBuffer(Buffer buffer) {
  // The number keeps names distinct from each other, and from every keyword of C.
  buffer.name = fmt::format("{}_b{}", buffer.name, buffers.size());
  buffers.push_back(std::move(buffer));
  return Count(buffers) - 1;
}

Block RewriteBottomUp(const Block& block, const std::function<Block(Stmt)>& rewrite) {
  Block result;
  for (const Stmt& stmt : block) {
    Append(result, rewrite(stmt.Visit(
                       [&](const For& loop) -> Stmt {
                         return For{loop.var, loop.begin, loop.end, loop.repeats,
                                    RewriteBottomUp(loop.body, rewrite)};
                       },
                       [&](const If& branch) -> Stmt {
                         return If{branch.test, RewriteBottomUp(branch.then, rewrite),
                                   RewriteBottomUp(branch.otherwise, rewrite)};
                       },
                       [](const auto& leaf) -> Stmt { return leaf; })));
  }
  return result;
}

Block RewriteValues(const Block& block, Rewriter& rewriter) {
  return RewriteBottomUp(block, [&](Stmt stmt) -> Block {
    if (auto* assign = std::get_if<Assign>(&stmt)) {
      for (Write& write : assign->writes) {
        write = {write.buffer, rewriter(write.index), rewriter(write.value), rewriter(write.mask),
                 write.kind};
      }
      std::erase_if(assign->writes, [](const Write& write) { return write.mask->IsConst(0); });
    } else if (auto* loop = std::get_if<For>(&stmt)) {
      loop->begin = rewriter(loop->begin);
      loop->end = rewriter(loop->end);
    } else if (auto* branch = std::get_if<If>(&stmt)) {
      branch->test = rewriter(branch->test);
      if (branch->test->IsConst())
        return branch->test->IsConst(1) ? branch->then : branch->otherwise;
    }
    return {std::move(stmt)};
  });
}

void ForEach(const Block& block, const std::function<void(const Stmt&)>& visit) {
  for (const Stmt& stmt : block) {
    visit(stmt);
    if (const For* loop = stmt.As<For>()) ForEach(loop->body, visit);
    if (const If* branch = stmt.As<If>()) {
      ForEach(branch->then, visit);
      ForEach(branch->otherwise, visit);
    }
  }
}

std::vector<Expr> ValuesOf(const Assign& assign) {
  std::vector<Expr> values;
  for (const Write& write : assign.writes) Append(values, {write.index, write.value, write.mask});
  return values;
}

Expr FoldLanes(Builder& builder, Op op, Expr value, int64_t count, int64_t stride) {
  for (int64_t bit = count / 2; bit > 0; bit /= 2) {
    const Expr other = builder.Intern(
        {.op = Op::kLaneXor, .type = value->type, .integer = bit * stride, .args = {value}});
    value = builder.Apply(op, {value, other});
  }
  return value;
}

std::pair<Expr, int64_t> SplitOffset(Builder& builder, Expr index) {
  Linear sum = Linear::Of(index);
  const int64_t constant = std::exchange(sum.constant, 0);
  return {builder.Sum(std::move(sum)), constant};
}

std::string PrintLoops(const Routine& routine) { return LoopPrinter(routine).Print(); }

}  // namespace ugtune
