// ug's op AST to a Kernel. A value is an expression over one axis for each position of its shape.
#include "ir/ug/op_ast.h"

#include <fmt/format.h>

#include <map>

#include "base/error.h"
#include "base/util.h"
#include "ir/kernel/kernel_builder.h"
#include "ir/ug/terms.h"

namespace ugtune::ug {
namespace {

struct Value {
  Expr expr = nullptr;
  std::vector<int64_t> shape;
  bool loads = false;
  int depth = 0;  // The most nodes on a way down to a load or a temporary.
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
  if (node.has_layout()) return {node.layout().arg()};
  return {};
}

class OpAstReader {
 public:
  explicit OpAstReader(const v1::OpKernel& ast)
      : ast_(ast),
        kernel_(KernelNamed(ast.name())),
        uses_(ast.nodes_size()),
        pending_(ast.args_size()) {}

  Kernel Read() {
    RequireAtMost(ast_.args_size(), kMostGraphParams, "args");
    RequireAtMost(ast_.nodes_size(), kMostNodes, "nodes");
    RequireAtMost(ast_.stores_size(), kMostStatements, "stores");
    for (int i = 0; i < ast_.args_size(); ++i)
      kernel_.params.push_back(
          Argument(i, ReadType(ast_.args(i).dtype(), {fmt::format("arg {}", i)})));
    // Reading every node in order checks the unused ones too, and keeps recursion shallow.
    CountUses();
    ReadNodes(ast_.nodes_size() - 1);
    for (int i = 0; i < ast_.stores_size(); ++i) ReadStore(i);
    for (int arg = 0; arg < ast_.args_size(); ++arg) WriteOutput(arg);
    MarkInputs(kernel_);
    return std::move(kernel_);
  }

 private:
  void CountUses() {
    for (int i = 0; i < ast_.nodes_size(); ++i) {
      place_ = {fmt::format("node {}", i)};
      for (const uint32_t operand : OperandsOf(ast_.nodes(i))) {
        if (std::cmp_greater_equal(operand, i))
          place_.Refuse("its operand {} is not an earlier node", operand);
        ++uses_[operand];
      }
      if (ast_.nodes(i).has_load()) first_loads_.try_emplace(ast_.nodes(i).load().src(), i);
    }
    for (int i = 0; i < ast_.stores_size(); ++i) {
      place_ = {fmt::format("store {}", i)};
      if (ast_.stores(i).value() >= uses_.size())
        place_.Refuse("there is no node {}", ast_.stores(i).value());
      ++uses_[ast_.stores(i).value()];
    }
  }

  int AxisFor(int position, int64_t extent) {
    const auto [entry, fresh] = axes_.try_emplace({position, extent}, Count(kernel_.axes));
    if (fresh) AddAxis(kernel_, extent);
    return entry->second;
  }

  // Also lengthens the buffer to hold the layout.
  Strided ReadLayout(const v1::Layout& message, uint32_t arg) {
    if (arg >= kernel_.params.size()) place_.Refuse("there is no arg {}", arg);
    if (message.shape_size() > kMostRank) place_.Refuse("the rank is over {}", kMostRank);
    if (!message.strides().empty() && message.strides_size() != message.shape_size()) {
      place_.Refuse("the layout has {} dimensions but {} strides", message.shape_size(),
                    message.strides_size());
    }
    const auto checked = [&](unsigned __int128 value) {
      if (value > kMostElements)
        place_.Refuse("the layout is over the limit of {} elements", kMostElements);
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
    Expr index = layout.offset == 0 ? nullptr : b_.Int(layout.offset);
    for (int i = 0; i < Count(layout.extents); ++i) {
      if (layout.strides[i] == 0 && layout.extents[i] != 0) continue;
      index =
          b_.AddTerm(index, kernel_.AxisValue(AxisFor(i, layout.extents[i])), layout.strides[i]);
    }
    return index == nullptr ? b_.Int(0) : index;
  }

  // What `layout` holds in buffer `arg` after its first `stores` pending stores.
  Expr Contents(int arg, const Strided& layout, int stores) {
    while (stores > 0 && pending_[arg][stores - 1].layout != layout &&
           pending_[arg][stores - 1].layout.DisjointFrom(layout))
      --stores;
    Spend(8);
    const Expr index = ElementIndex(layout);
    if (stores == 0) return b_.Load(arg, {index});
    const PendingStore& store = pending_[arg][stores - 1];
    if (store.layout == layout) return b_.ReadInPlace(store.temporary);

    // Takes the element apart into the store's indices; `pad` then tests that it is one of them.
    Expr rest = b_.Apply(Op::kSub, index, store.layout.offset);
    std::vector<Expr> indices;
    for (const int i : store.layout.Significance()) {
      indices.push_back(b_.Apply(Op::kDiv, rest, store.layout.strides[i]));
      rest = b_.Apply(Op::kMod, rest, store.layout.strides[i]);
    }
    const Interval span = store.layout.Span();
    if (span.max - span.min + 1 == store.layout.count() && layout.Span().Within(span))
      return b_.Read(store.temporary, std::move(indices));
    const Expr older = b_.Named(Contents(arg, layout, stores - 1));
    if (older->depth > kMostDepth) place_.Refuse("it is over {} operators deep", kMostDepth);
    return b_.Apply(Op::kSelect, {b_.Apply(Op::kEq, rest, 0),
                                  b_.Read(store.temporary, std::move(indices), older), older});
  }

  Value ReadBinaryNode(const v1::OpNode::Binary& node) {
    const Value& lhs = values_[node.lhs()];
    const Value& rhs = values_[node.rhs()];
    const Op op = ReadBinary(node.op(), lhs.expr->type, rhs.expr->type, place_);
    if (lhs.shape != rhs.shape && !lhs.shape.empty() && !rhs.shape.empty()) {
      place_.Refuse(
          "its operands have the shapes [{}] and [{}]; only rank 0 is broadcast implicitly",
          fmt::join(lhs.shape, ", "), fmt::join(rhs.shape, ", "));
    }
    return {b_.Apply(op, {lhs.expr, rhs.expr}), lhs.shape.empty() ? rhs.shape : lhs.shape};
  }

  // The operand becomes a temporary, read at other indices.
  Value ReadView(const v1::OpNode::View& node) {
    const Value operand = values_[node.arg()];
    const View view = ViewOf(node, operand.shape, place_);
    std::vector<int> axes;
    std::vector<Expr> indices;
    for (int i = 0; i < Count(operand.shape); ++i) {
      const int axis = AxisFor(i, operand.shape[i]);
      if (!operand.expr->Uses(axis)) continue;
      const View::Source& source = view.sources[i];
      Expr index = ElementIndex(source.sum);
      if (source.divisor > 1) index = b_.Apply(Op::kDiv, index, source.divisor);
      if (source.wraps) index = b_.Apply(Op::kMod, index, operand.shape[i]);
      axes.push_back(axis);
      indices.push_back(index);
    }
    if (axes.empty()) return {operand.expr, view.shape};
    // No element of an empty value is ever used, but its read must still be legal.
    const Expr fill = Product(view.shape) == 0 ? b_.Zero(operand.expr->type) : nullptr;
    return {b_.Read(b_.AddTemporary(axes, operand.expr), indices, fill), view.shape};
  }

  Value ReadNode(const v1::OpNode& node) {
    if (node.has_load()) {
      const int arg = static_cast<int>(node.load().src());
      const Strided layout = ReadLayout(node.load().layout(), node.load().src());
      return {Contents(arg, layout, Count(pending_[arg])), layout.extents};
    }
    if (node.has_const_()) return {b_.Intern(ReadConst(node.const_(), place_))};
    if (node.has_binary()) return ReadBinaryNode(node.binary());
    if (node.has_layout()) return ReadView(node.layout());
    const std::vector<uint32_t> operands = OperandsOf(node);
    if (operands.empty()) place_.Refuse("it is empty");
    Value value = values_[operands[0]];
    const DType type = value.expr->type;
    if (node.has_unary()) {
      const Op op = ReadUnary(node.unary().op(), type, place_);
      if (node.unary().op() == v1::UNARY_OP_ID) return value;
      const DType result = op == Op::kCast ? ReadType(node.unary().dtype(), place_) : type;
      return {b_.Intern({.op = op, .type = result, .args = {value.expr}}), value.shape};
    }
    const uint32_t position = node.has_reduce() ? node.reduce().axis() : node.broadcast().axis();
    if (position >= value.shape.size()) place_.Refuse("its operand has no axis {}", position);
    int64_t& extent = value.shape[position];
    if (node.has_reduce()) {
      const Op op = ReadReduce(node.reduce().op(), type, place_);
      const Expr axis =
          kernel_.AxisValue(AxisFor(static_cast<int>(position), std::exchange(extent, 1)));
      value.expr = b_.Intern(Reduction(op, value.expr, {axis}));
      return value;
    }
    if (extent != 1)
      place_.Refuse("axis {} has length {}, and only length 1 can be broadcast", position, extent);
    extent = static_cast<int64_t>(std::min<uint64_t>(node.broadcast().dim_len(), INT64_MAX));
    if (extent > kMostElements || Product(value.shape) > kMostLoopPoints)
      place_.Refuse("the shape is too large");
    return value;
  }

  void ReadNodes(int last) {
    for (int i = Count(values_); i <= last; ++i) {
      place_ = {fmt::format("node {}", i)};
      Spend(8);
      Value value = ReadNode(ast_.nodes(i));
      value.loads = ast_.nodes(i).has_load();
      for (const uint32_t operand : OperandsOf(ast_.nodes(i))) {
        value.loads |= values_[operand].loads;
        value.depth = std::max(value.depth, values_[operand].depth + 1);
      }
      // Only a graph may be deep, and only through its temporaries.
      if ((uses_[i] > 1 || value.depth >= kMostNesting / 2) && value.expr->IsComputed())
        value.expr = b_.Named(value.expr);
      if (!value.expr->IsComputed()) value.depth = 0;
      values_.push_back(std::move(value));
    }
  }

  // ug writes each element as it goes, so a value that reads other elements of its own destination
  // depends on the loop order.
  void CheckLoads(const v1::OpStore& store, const Strided& layout) {
    if (!first_loads_.contains(store.dst())) return;
    enum class Use { kNone = 0, kSameElement = 1, kAnyElement = 2 };  // The largest counts.
    std::vector<Use> uses(store.value() + 1, Use::kNone);
    uses.back() = Use::kSameElement;
    Spend(Count(uses));
    for (int i = Count(uses) - 1; i >= 0; --i) {
      if (uses[i] == Use::kNone) continue;
      const v1::OpNode& node = ast_.nodes(i);
      for (const uint32_t operand : OperandsOf(node)) {
        const bool moves = node.has_layout() || values_[operand].shape != values_[i].shape;
        uses[operand] = std::max({uses[operand], uses[i], moves ? Use::kAnyElement : Use::kNone});
      }

      if (!node.has_load() || node.load().src() != store.dst()) continue;
      const Strided read = ReadLayout(node.load().layout(), store.dst());
      if (!read.DisjointFrom(layout) && (read != layout || uses[i] == Use::kAnyElement)) {
        place_.Refuse(
            "node {} reads other elements of arg {} while it is being written, so the result "
            "would depend on the loop order",
            i, store.dst());
      }
    }
  }

  void ReadStore(int number) {
    const v1::OpStore& store = ast_.stores(number);
    ReadNodes(static_cast<int>(store.value()));
    place_ = {fmt::format("store {}", number)};
    const Strided layout = ReadLayout(store.layout(), store.dst());
    const Value value = values_[store.value()];
    const DType type = kernel_.params[store.dst()].type;
    if (value.expr->type != type) {
      place_.Refuse("node {} is {}, but arg {} holds {}", store.value(), Name(value.expr->type),
                    store.dst(), Name(type));
    }
    CheckLoads(store, layout);
    if (value.loads && value.shape != layout.extents) {
      place_.Refuse("node {} has the shape [{}], but the layout has [{}]", store.value(),
                    fmt::join(value.shape, ", "), fmt::join(layout.extents, ", "));
    }
    kernel_.params[store.dst()].output = true;
    if (layout.count() == 0) return;
    if (!layout.IsNested()) place_.Refuse("its layout may write an element twice");

    std::vector<int> axes;
    for (const int i : layout.Significance()) axes.push_back(AxisFor(i, layout.extents[i]));
    std::vector<PendingStore>& stores = pending_[store.dst()];
    std::erase_if(stores, [&](const PendingStore& earlier) { return earlier.layout == layout; });
    stores.push_back({layout, b_.AddTemporary(std::move(axes), value.expr)});
    // Loads of this buffer now mean something else, and so do the nodes after them.
    const auto first = first_loads_.find(store.dst());
    if (first != first_loads_.end() && first->second < Count(values_))
      values_.resize(first->second);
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

  // Each store has the nodes after it read again, which could take the square of their number.
  void Spend(int nodes) {
    work_ += nodes;
    if (work_ > 16 * int64_t{kMostNodes} || kernel_.pool->size() > 2 * kMostNodes ||
        Count(kernel_.axes) > kMostAxes)
      place_.Refuse("with what its stores read back, the kernel has over {} nodes or {} axes",
                    kMostNodes, kMostAxes);
  }

  const v1::OpKernel& ast_;
  Kernel kernel_;
  KernelBuilder b_{kernel_};
  Place place_;
  int64_t work_ = 0;
  std::vector<int> uses_;
  std::map<uint32_t, int> first_loads_;  // By arg.
  std::vector<Value> values_;            // Of the first nodes, as the buffers now stand.
  std::vector<std::vector<PendingStore>> pending_;
  std::map<std::pair<int, int64_t>, int> axes_;
};

}  // namespace
}  // namespace ugtune::ug

ugtune::Kernel ugtune::ReadOpAst(const v1::OpKernel& message) {
  return ug::OpAstReader(message).Read();
}
