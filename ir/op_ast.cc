// ug's op AST to a Kernel. No node changes the rank, so a value is an expression over one axis for
// each position of its shape, and a broadcast is the same expression.
#include <fmt/format.h>

#include <array>
#include <cctype>
#include <map>

#include "base/error.h"
#include "base/util.h"
#include "ir/front_end.h"

namespace ugtune {
namespace {

constexpr int kMostRank = 32;

struct Value {
  Expr expr = nullptr;
  std::vector<int64_t> shape;
};

// A store, held back as a temporary: ug's stores see each other, while a Kernel's do not.
struct PendingStore {
  Strided layout;
  int temporary = 0;
};

std::vector<uint32_t> OperandsOf(const v1::OpNode& node) {
  if (node.has_unary()) return {node.unary().arg()};
  if (node.has_binary()) return {node.binary().lhs(), node.binary().rhs()};
  if (node.has_reduce()) return {node.reduce().arg()};
  if (node.has_broadcast()) return {node.broadcast().arg()};
  return {};
}

// ug's names are free text; ours go into file names and C.
std::string Identifier(std::string name) {
  for (char& c : name) c = std::isalnum(static_cast<unsigned char>(c)) != 0 ? c : '_';
  return name.empty() || std::isdigit(name[0]) != 0 ? "kernel_" + name : name;
}

class OpAstReader {
 public:
  explicit OpAstReader(const v1::OpKernel& ast)
      : ast_(ast), uses_(ast.nodes_size()), pending_(ast.args_size()) {}

  Kernel Read() {
    kernel_.name = Identifier(ast_.name());
    kernel_.open_ended = true;
    for (int i = 0; i < ast_.args_size(); ++i) ReadArg(i);
    // Reading every node in order checks the unused ones too, and keeps recursion shallow.
    CountUses();
    ReadNodes(ast_.nodes_size() - 1);
    for (int i = 0; i < ast_.stores_size(); ++i) ReadStore(i);
    for (int arg = 0; arg < ast_.args_size(); ++arg) WriteOutput(arg);
    MarkInputs();
    return std::move(kernel_);
  }

 private:
  template <typename... Args>
  [[noreturn]] void Bad(fmt::format_string<Args...> format, Args&&... args) const {
    Refuse("{}: {}", place_, fmt::format(format, std::forward<Args>(args)...));
  }

  Expr Make(Op op, DType type, std::vector<Expr> args) const {
    return kernel_.pool->Intern({.op = op, .type = type, .args = std::move(args)});
  }
  Expr Int(int64_t value) const { return kernel_.pool->Intern({.integer = value}); }
  Expr IndexOp(Op op, Expr a, int64_t b) const { return Make(op, DType::kI64, {a, Int(b)}); }

  void ReadArg(int arg) {
    place_ = fmt::format("arg {}", arg);
    const v1::DType type = ast_.args(arg).dtype();
    if (type != v1::DTYPE_F32 && type != v1::DTYPE_I32) Bad("dtype must be DTYPE_F32 or DTYPE_I32");
    Param param = {
        .name = fmt::format("arg{}", arg), .type = static_cast<DType>(type), .shape = {0}};
    param.UseDefaultRange();
    kernel_.params.push_back(std::move(param));
  }

  void CountUses() {
    for (int i = 0; i < ast_.nodes_size(); ++i) {
      place_ = fmt::format("node {}", i);
      for (const uint32_t operand : OperandsOf(ast_.nodes(i))) {
        if (std::cmp_greater_equal(operand, i))
          Bad("its operand {} is not an earlier node", operand);
        ++uses_[operand];
      }
    }
    for (int i = 0; i < ast_.stores_size(); ++i) {
      place_ = fmt::format("store {}", i);
      if (ast_.stores(i).value() >= uses_.size())
        Bad("there is no node {}", ast_.stores(i).value());
      ++uses_[ast_.stores(i).value()];
    }
  }

  int AxisFor(int position, int64_t extent) {
    const auto [entry, fresh] = axes_.try_emplace({position, extent}, Count(kernel_.axes));
    if (fresh) kernel_.axes.push_back({fmt::format("i{}", entry->second), extent});
    return entry->second;
  }

  // Also lengthens the buffer to hold the layout.
  Strided ReadLayout(const v1::Layout& message, uint32_t arg) {
    if (arg >= kernel_.params.size()) Bad("there is no arg {}", arg);
    if (message.shape_size() > kMostRank) Bad("the rank is over {}", kMostRank);
    if (!message.strides().empty() && message.strides_size() != message.shape_size()) {
      Bad("the layout has {} dimensions but {} strides", message.shape_size(),
          message.strides_size());
    }
    const auto checked = [&](unsigned __int128 value) {
      if (value > kMostElements) Bad("the layout is over the limit of {} elements", kMostElements);
      return static_cast<int64_t>(value);
    };
    Strided layout = {.offset = checked(message.offset())};
    int64_t dense = 1;
    int64_t last = layout.offset;
    for (int i = message.shape_size() - 1; i >= 0; --i) {
      const int64_t extent = checked(message.shape(i));
      const int64_t stride = message.strides().empty() ? dense : checked(message.strides(i));
      layout.extents.insert(layout.extents.begin(), extent);
      layout.strides.insert(layout.strides.begin(), extent > 1 ? stride : 0);
      dense = checked(__int128{dense} * extent);
      if (extent > 0) last = checked(last + __int128{stride} * (extent - 1));
    }
    int64_t& length = kernel_.params[arg].shape[0];
    if (layout.count() > 0) length = std::max(length, last + 1);
    return layout;
  }

  Expr ElementIndex(const Strided& layout) {
    Expr index = layout.offset == 0 ? nullptr : Int(layout.offset);
    for (int i = 0; i < Count(layout.extents); ++i) {
      if (layout.strides[i] == 0 && layout.extents[i] != 0) continue;
      Expr term = kernel_.AxisValue(AxisFor(i, layout.extents[i]));
      if (layout.strides[i] != 1) term = IndexOp(Op::kMul, term, layout.strides[i]);
      index = index == nullptr ? term : Make(Op::kAdd, DType::kI64, {index, term});
    }
    return index == nullptr ? Int(0) : index;
  }

  int AddTemporary(Expr value, std::vector<int> axes) {
    const int id = Count(kernel_.statements);
    kernel_.statements.push_back({fmt::format("t{}", id), std::move(axes), value});
    return id;
  }

  Expr ReadTemporary(int id, std::vector<Expr> args, int64_t padded = 0) const {
    const Expr definition = kernel_.statements[id].value;
    return kernel_.pool->Intern({.op = Op::kRead,
                                 .type = definition->type,
                                 .id = id,
                                 .integer = padded,
                                 .args = std::move(args)},
                                definition);
  }

  Expr ReadWhole(int id) const {
    std::vector<Expr> indices;
    for (const int axis : kernel_.statements[id].axes) indices.push_back(kernel_.AxisValue(axis));
    return ReadTemporary(id, std::move(indices));
  }

  // What `layout` holds in buffer `arg` after its first `stores` pending stores.
  Expr Contents(int arg, const Strided& layout, int stores) {
    const Expr index = ElementIndex(layout);
    const DType type = kernel_.params[arg].type;
    if (stores == 0)
      return kernel_.pool->Intern({.op = Op::kLoad, .type = type, .id = arg, .args = {index}});
    const PendingStore& store = pending_[arg][stores - 1];
    if (store.layout == layout) return ReadWhole(store.temporary);
    if (store.layout.DisjointFrom(layout)) return Contents(arg, layout, stores - 1);

    // Takes the element apart into the store's indices; `pad` then tests that it is one of them.
    Expr rest = IndexOp(Op::kSub, index, store.layout.offset);
    std::vector<Expr> indices;
    for (const int i : store.layout.Significance()) {
      indices.push_back(IndexOp(Op::kDiv, rest, store.layout.strides[i]));
      rest = IndexOp(Op::kMod, rest, store.layout.strides[i]);
    }
    const Interval span = store.layout.Span();
    if (span.max - span.min + 1 == store.layout.count() && layout.Span().Within(span)) {
      return ReadTemporary(store.temporary, std::move(indices));
    }
    const Expr older = Shared(Contents(arg, layout, stores - 1));
    indices.push_back(older);
    return Make(Op::kSelect, type,
                {Make(Op::kEq, DType::kBool, {rest, Int(0)}),
                 ReadTemporary(store.temporary, std::move(indices), 1), older});
  }

  Expr Shared(Expr value) { return ReadWhole(AddTemporary(value, value->vars)); }

  template <size_t N>
  Op OpNumbered(int number, const std::array<Op, N>& ops) const {
    if (number < 1 || number > Count(ops)) Bad("its op is missing or unknown");
    return ops[number - 1];
  }

  Value ReadNode(const v1::OpNode& node) {
    if (node.has_load()) {
      const int arg = static_cast<int>(node.load().src());
      const Strided layout = ReadLayout(node.load().layout(), node.load().src());
      return {Contents(arg, layout, Count(pending_[arg])), layout.extents};
    }
    if (node.has_const_()) {
      const v1::OpNode::Const& value = node.const_();
      if (value.has_f32())
        return {kernel_.pool->Intern({.type = DType::kF32, .real = value.f32()})};
      if (!value.has_i32()) Bad("the constant has no value");
      return {kernel_.pool->Intern({.type = DType::kI32, .integer = value.i32()})};
    }
    const std::vector<uint32_t> operands = OperandsOf(node);
    if (operands.empty()) Bad("it is empty");
    Value value = values_[operands[0]];
    const DType type = value.expr->type;
    if (node.has_unary()) {
      const Op op = OpNumbered(node.unary().op(), std::array{Op::kExp, Op::kNeg});
      if (!Accepts(op, type)) Bad("`{}` does not take {}", TraitsOf(op).name, Name(type));
      return {Make(op, type, {value.expr}), value.shape};
    }
    if (node.has_binary()) {
      const Value& rhs = values_[operands[1]];
      if (rhs.expr->type != type)
        Bad("its operands are {} and {}", Name(type), Name(rhs.expr->type));
      if (rhs.shape != value.shape) {
        Bad("its operands have the shapes [{}] and [{}]; nothing is broadcast implicitly",
            fmt::join(value.shape, ", "), fmt::join(rhs.shape, ", "));
      }
      const std::array ops = {Op::kAdd, Op::kSub, Op::kMul, Op::kDiv, Op::kMin, Op::kMax};
      return {Make(OpNumbered(node.binary().op(), ops), type, {value.expr, rhs.expr}), value.shape};
    }
    const uint32_t position = node.has_reduce() ? node.reduce().axis() : node.broadcast().axis();
    if (position >= value.shape.size()) Bad("its operand has no axis {}", position);
    int64_t& extent = value.shape[position];
    if (node.has_reduce()) {
      const Op op =
          OpNumbered(node.reduce().op(), std::array{Op::kAdd, Op::kMul, Op::kMax, Op::kMin});
      const Expr axis =
          kernel_.AxisValue(AxisFor(static_cast<int>(position), std::exchange(extent, 1)));
      value.expr = kernel_.pool->Intern({.op = Op::kReduce,
                                         .type = type,
                                         .id = static_cast<int>(op),
                                         .args = {value.expr, axis}});
      return value;
    }
    if (extent != 1)
      Bad("axis {} has length {}, and only length 1 can be broadcast", position, extent);
    extent = static_cast<int64_t>(std::min<uint64_t>(node.broadcast().dim_len(), INT64_MAX));
    if (extent > kMostElements || Product(value.shape) > kMostLoopPoints)
      Bad("the shape is too large");
    return value;
  }

  void ReadNodes(int last) {
    for (int i = Count(values_); i <= last; ++i) {
      place_ = fmt::format("node {}", i);
      Value value = ReadNode(ast_.nodes(i));
      if (value.expr->depth > kMostDepth) Bad("it is over {} operators deep", kMostDepth);
      if (uses_[i] > 1 && value.expr->op > Op::kRead) value.expr = Shared(value.expr);
      values_.push_back(std::move(value));
    }
  }

  // ug writes each element as it goes, so a value that reads other elements of its own destination
  // depends on the loop order. Returns whether the value loads at all.
  bool CheckLoads(const v1::OpStore& store, const Strided& layout) {
    enum class Use { kNone, kSameElement, kAnyElement };
    std::vector<Use> uses(store.value() + 1, Use::kNone);
    uses.back() = Use::kSameElement;
    bool loads = false;
    for (int i = Count(uses) - 1; i >= 0; --i) {
      if (uses[i] == Use::kNone) continue;
      const v1::OpNode& node = ast_.nodes(i);
      for (const uint32_t operand : OperandsOf(node)) {
        const bool moves = values_[operand].shape != values_[i].shape;
        uses[operand] = std::max({uses[operand], uses[i], moves ? Use::kAnyElement : Use::kNone});
      }
      loads |= node.has_load();
      if (!node.has_load() || node.load().src() != store.dst()) continue;
      const Strided read = ReadLayout(node.load().layout(), store.dst());
      if (!read.DisjointFrom(layout) && (read != layout || uses[i] == Use::kAnyElement)) {
        Bad("node {} reads other elements of arg {} while it is being written, so the result "
            "would depend on the loop order",
            i, store.dst());
      }
    }
    return loads;
  }

  void ReadStore(int number) {
    const v1::OpStore& store = ast_.stores(number);
    ReadNodes(static_cast<int>(store.value()));
    place_ = fmt::format("store {}", number);
    const Strided layout = ReadLayout(store.layout(), store.dst());
    const Value value = values_[store.value()];
    const DType type = kernel_.params[store.dst()].type;
    if (value.expr->type != type) {
      Bad("node {} is {}, but arg {} holds {}", store.value(), Name(value.expr->type), store.dst(),
          Name(type));
    }
    if (CheckLoads(store, layout) && value.shape != layout.extents) {
      Bad("node {} has the shape [{}], but the layout has [{}]", store.value(),
          fmt::join(value.shape, ", "), fmt::join(layout.extents, ", "));
    }
    kernel_.params[store.dst()].output = true;
    if (layout.count() == 0) return;
    if (!layout.IsNested()) Bad("its layout may write an element twice");

    std::vector<int> axes;
    for (const int i : layout.Significance()) axes.push_back(AxisFor(i, layout.extents[i]));
    std::vector<PendingStore>& stores = pending_[store.dst()];
    std::erase_if(stores, [&](const PendingStore& earlier) { return earlier.layout == layout; });
    stores.push_back({layout, AddTemporary(value.expr, std::move(axes))});
    // Loads of this buffer now mean something else, and so do the nodes after them.
    for (int i = 0; i < Count(values_); ++i) {
      if (ast_.nodes(i).has_load() && ast_.nodes(i).load().src() == store.dst()) values_.resize(i);
    }
  }

  void WriteOutput(int arg) {
    std::vector<Strided> layouts;
    bool overlap = false;
    for (const PendingStore& store : pending_[arg]) {
      for (const Strided& earlier : layouts) overlap |= !earlier.DisjointFrom(store.layout);
      layouts.push_back(store.layout);
    }
    // Where stores overlap, one statement writes what the whole buffer ends up holding.
    if (overlap) layouts = {{.extents = kernel_.params[arg].shape, .strides = {1}}};
    for (const Strided& layout : layouts) {
      Statement statement = {.name = kernel_.params[arg].name,
                             .value = Contents(arg, layout, Count(pending_[arg])),
                             .output = arg,
                             .indices = {ElementIndex(layout)},
                             .written = {.offset = layout.offset}};
      for (const int i : layout.Significance()) {
        statement.axes.push_back(AxisFor(i, layout.extents[i]));
        statement.written.extents.push_back(layout.extents[i]);
        statement.written.strides.push_back(layout.strides[i]);
      }
      kernel_.statements.push_back(std::move(statement));
    }
  }

  // Empties the temporaries that no output needs, so that only real reads make an input.
  void MarkInputs() {
    std::vector<bool> needed(kernel_.statements.size());
    for (int i = Count(needed) - 1; i >= 0; --i) {
      Statement& statement = kernel_.statements[i];
      if (statement.output < 0 && !needed[i]) statement = {statement.name, {}, Int(0)};
      for (const Expr node : Reachable({statement.value})) {
        if (node->op == Op::kRead) needed[node->id] = true;
        if (node->op == Op::kLoad) kernel_.params[node->id].input = true;
      }
    }
    for (Param& param : kernel_.params) param.input |= !param.output;
  }

  const v1::OpKernel& ast_;
  Kernel kernel_;
  std::string place_;
  std::vector<int> uses_;
  std::vector<Value> values_;  // Of the first nodes, as the buffers now stand.
  std::vector<std::vector<PendingStore>> pending_;
  std::map<std::pair<int, int64_t>, int> axes_;
};

}  // namespace

Kernel ReadOpAst(const v1::OpKernel& message) { return OpAstReader(message).Read(); }

}  // namespace ugtune
