// The text of `show --as loops`.
#include <fmt/format.h>
#include <unordered_map>

#include "codegen/loops/loops.h"

namespace ugtune {
namespace {

class LoopPrinter {
 public:
  explicit LoopPrinter(const Routine& routine) : routine_(routine) {}

  std::string Print() {
    text_ = fmt::format("launch of {} blocks, {} threads\n", Text(routine_.LiveBlocks()),
                        routine_.threads);
    for (const Buffer& buffer : routine_.buffers) {
      const bool local = buffer.space == Space::kLocal;
      if (!local && buffer.space != Space::kRegister) continue;
      Line(1, fmt::format(
                  "{} {}: {}[{}]{}", local ? "local" : "registers", buffer.name, Name(buffer.type),
                  buffer.elements,
                  local && routine_.local_bytes > 0 ? fmt::format(" at {}", buffer.offset) : ""));
    }
    for (const auto& [id, map] : routine_.maps) {
      const auto each = [&](auto field) {
        return fmt::format("{}", fmt::join(Map(map.dimensions, field), " x "));
      };
      Line(1, fmt::format("tensor map {}: {} as {}, in boxes of {}", routine_.buffers[id].name,
                          routine_.buffers[map.source].name, each(&TensorMap::Dimension::extent),
                          each(&TensorMap::Dimension::box)));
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
      case Op::kSize: return routine_.buffers[routine_.first_size + node->size()].name;
      case Op::kAffine: return Affine(node);
      case Op::kLoad:
        return fmt::format("{}[{}{}]{}", routine_.buffers[node->buffer()].name, Text(node->args[0]),
                           Masked(node->mask()), lanes);
      default: break;
    }
    std::vector<std::string> args = Map(node->args, [&](Expr arg) { return Text(arg); });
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

  // As in "unroll i < 4, ".
  std::string Over(std::string_view how, const std::vector<Expr>& vars) {
    std::string text;
    for (const Expr var : vars) text += fmt::format("{}{} < {}, ", how, Text(var), var->extent());
    return text;
  }
  // Gives the depth of what follows.
  int Open(int depth, const std::string& head) {
    if (!head.empty()) Line(depth++, head.substr(0, head.size() - 2) + ":");
    return depth;
  }

  void Print(const Copy& copy, int depth) {
    std::string head = fmt::format("copy {} at a time, ", copy.width);
    for (const Copy::Digit& digit : copy.digits) head += Over("", {digit.var});
    Print(Assign{.writes = {copy.write}}, Open(depth, head));
  }

  void Print(const Mma& mma, int depth) {
    const std::string head = fmt::format("{}mma {}", Over("unroll ", mma.unrolled),
                                         Over("", {mma.a.side, mma.b.side, mma.depth}));
    Line(Open(depth, head), fmt::format("{} += {} * {}{}", Text(mma.sums), Text(mma.a.value),
                                        Text(mma.b.value), Masked(mma.counts)));
  }

  std::string Text(const Intrinsic::Operand& operand) {
    if (operand.kind == Intrinsic::Operand::Kind::kValue) return Text(operand.value);
    return fmt::format("{}{}[{}]", operand.kind == Intrinsic::Operand::Kind::kAddress ? "&" : "",
                       routine_.buffers[operand.buffer].name, Text(operand.value));
  }

  void Print(const Intrinsic& call, int depth) {
    constexpr int kMostShown = 8;
    std::vector<std::string> operands =
        Map(call.operands, [&](const auto& one) { return Text(one); });
    if (Count(operands) > kMostShown)
      *operands.erase(operands.begin() + kMostShown - 2, operands.end() - 2) = "...";
    Line(depth,
         fmt::format(
             "{}{}({})", call.name,
             call.constants.empty() ? "" : fmt::format("<{}>", fmt::join(call.constants, ", ")),
             fmt::join(operands, ", ")));
  }

  void Print(const Ring& ring, int depth) {
    Line(depth, fmt::format("ring of {} slots:", ring.depth));
    for (const Ring::Box& box : ring.boxes) {
      const auto at = Map(box.coordinates, [&](Expr coordinate) { return Text(coordinate); });
      Line(depth + 1, fmt::format("{} <- {}({})", Text(AddressOf(box.tile, box.element)),
                                  routine_.buffers[box.map].name, fmt::join(at, ", ")));
    }
    Print(ring.body, depth + 1);
  }

  void Print(const Products& products, int depth) {
    Line(depth, fmt::format("products, leaving {} pending:", products.pending));
    Print(products.body, depth + 1);
  }

  void Print(const Assign& assign, int depth) {
    depth = Open(depth, Over("unroll ", assign.unrolled) +
                            (assign.lane != nullptr ? Over("vector ", {assign.lane}) : ""));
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
      const std::string place =
          fmt::format("{}[{}]", routine_.buffers[write.buffer].name, Text(write.index));
      Line(depth, write.kind == Write::Kind::kPrefetch
                      ? "prefetch " + place
                      : place + (write.IsAsynchronous() ? " <- " : " = ") + Text(write.value) +
                            Masked(write.mask));
    }
    names_ = outer_names;
  }

  void Print(const Block& block, int depth) {
    const auto outer_names = names_;
    for (const Stmt& stmt : block) {
      stmt.Visit([&](const auto& leaf) { Print(leaf, depth); },
                 [&](const Pipeline& pipeline) {
                   Line(depth, fmt::format("{} steps ahead:", pipeline.depth - 1));
                   Print(pipeline.copies, depth + 1);
                   Print(pipeline.body, depth);
                 },
                 [&](const Every& every) {
                   Line(depth, fmt::format("every {} steps:", every.period));
                   Print(every.body, depth + 1);
                 },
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
                 [&](const Barrier& barrier) {
                   Line(depth, barrier.threads == 0
                                   ? "barrier"
                                   : fmt::format("barrier of {} threads", barrier.threads));
                 },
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

std::string PrintLoops(const Routine& routine) { return LoopPrinter(routine).Print(); }

}  // namespace ugtune
