// ug's block language to its SSA: one serial loop for each store.
#include "ir/ug/ssa.h"

namespace ugtune::ug {
namespace {

class BlockLowering {
 public:
  explicit BlockLowering(const v1::BlockKernel& kernel) : kernel_(kernel) {}

  Ssa Run() {
    RequireAtMost(kernel_.args_size(), kMostParams, "args");
    RequireAtMost(kernel_.indices_size() + kernel_.nodes_size(), kMostNodes, "nodes");
    RequireAtMost(kernel_.stores_size(), kMostStatements, "stores");
    ssa_.code.set_name(kernel_.name());
    ssa_.code.set_grid(kernel_.grid());
    for (int i = 0; i < kernel_.args_size(); ++i) {
      place_ = {fmt::format("arg {}", i)};
      v1::SsaInstr::DefineGlobal& global = *Add().mutable_define_global();
      global.set_index(i);
      global.set_dtype(kernel_.args(i).dtype());
    }
    for (int i = 0; i < kernel_.indices_size(); ++i) {
      place_ = {fmt::format("index {}", i)};
      AddIndex(kernel_.indices(i));
      index_lines_.push_back(Last());
    }
    for (int i = 0; i < kernel_.stores_size(); ++i) AddStore(i);
    return std::move(ssa_);
  }

 private:
  v1::SsaInstr& Add() {
    if (ssa_.code.instrs_size() == kMostNodes)
      place_.Refuse("with each store's nodes written out, there are over {}", kMostNodes);
    ssa_.origins.push_back(place_.name);
    return *ssa_.code.add_instrs();
  }
  uint32_t Last() const { return ssa_.code.instrs_size() - 1; }

  uint32_t AddBinary(v1::BinaryOp op, uint32_t lhs, uint32_t rhs) {
    v1::SsaInstr::Binary& binary = *Add().mutable_binary();
    binary.set_op(op);
    binary.mutable_lhs()->set_var(lhs);
    binary.mutable_rhs()->set_var(rhs);
    return Last();
  }

  uint32_t Index(uint32_t position) const {
    if (position >= index_lines_.size()) place_.Refuse("there is no earlier index {}", position);
    return index_lines_[position];
  }

  void AddIndex(const v1::BlockIndex& index) {
    if (index.has_program_id()) return Add().set_special(v1::SsaInstr::SPECIAL_GRID_IDX);
    if (index.has_const_()) {
      if (index.const_() > INT32_MAX) place_.Refuse("{} does not fit in i32", index.const_());
      return Add().mutable_const_()->set_i32(static_cast<int32_t>(index.const_()));
    }
    if (!index.has_add() && !index.has_mul()) place_.Refuse("it is empty");
    const v1::BlockIndex::Pair& pair = index.has_add() ? index.add() : index.mul();
    AddBinary(index.has_add() ? v1::BINARY_OP_ADD : v1::BINARY_OP_MUL, Index(pair.lhs()),
              Index(pair.rhs()));
  }

  uint32_t AddOffset(const v1::StridedSlice& slice, uint32_t counter) {
    if (std::cmp_greater_equal(slice.ptr(), kernel_.args_size()))
      place_.Refuse("there is no arg {}", slice.ptr());
    return AddBinary(v1::BINARY_OP_ADD,
                     AddBinary(v1::BINARY_OP_MUL, counter, Index(slice.stride())),
                     Index(slice.offset()));
  }

  // The nodes under `root`, each with room for its line.
  std::map<uint32_t, uint32_t> NodesUnder(uint32_t root) const {
    if (std::cmp_greater_equal(root, kernel_.nodes_size()))
      place_.Refuse("there is no node {}", root);
    std::map<uint32_t, uint32_t> lines;
    for (std::vector pending = {root}; !pending.empty();) {
      const uint32_t number = pending.back();
      pending.pop_back();
      if (!lines.emplace(number, 0).second) continue;
      const v1::BlockNode& node = kernel_.nodes(static_cast<int>(number));
      std::vector<uint32_t> operands;
      if (node.has_unary()) operands = {node.unary().arg()};
      if (node.has_binary()) operands = {node.binary().lhs(), node.binary().rhs()};
      for (const uint32_t operand : operands) {
        if (operand >= number)
          Refuse("node {}: its operand {} is not an earlier node", number, operand);
        pending.push_back(operand);
      }
    }
    return lines;
  }

  void AddNode(const v1::BlockNode& node, uint32_t counter, std::map<uint32_t, uint32_t>& lines) {
    if (node.has_load()) {
      const uint32_t offset = AddOffset(node.load(), counter);
      v1::SsaInstr::Load& load = *Add().mutable_load();
      load.set_src(node.load().ptr());
      load.mutable_offset()->set_var(offset);
    } else if (node.has_const_()) {
      *Add().mutable_const_() = node.const_();
    } else if (node.has_unary()) {
      v1::SsaInstr::Unary& unary = *Add().mutable_unary();
      unary.set_op(node.unary().op());
      unary.set_dtype(node.unary().dtype());
      unary.mutable_arg()->set_var(lines[node.unary().arg()]);
    } else if (node.has_binary()) {
      AddBinary(node.binary().op(), lines[node.binary().lhs()], lines[node.binary().rhs()]);
    } else {
      place_.Refuse("it is empty");
    }
  }

  void AddStore(int number) {
    const v1::BlockStore& store = kernel_.stores(number);
    const Place own = place_ = {fmt::format("store {}", number)};
    v1::SsaInstr::Range& loop = *Add().mutable_range();
    loop.mutable_lo()->mutable_const_()->set_i32(0);
    loop.mutable_up()->set_var(Index(store.dst().len()));
    const uint32_t counter = Last();
    std::map<uint32_t, uint32_t> lines = NodesUnder(store.src());
    for (auto& [node, line] : lines) {
      place_ = {fmt::format("node {}", node)};
      AddNode(kernel_.nodes(static_cast<int>(node)), counter, lines);
      line = Last();
    }
    place_ = own;
    const uint32_t offset = AddOffset(store.dst(), counter);
    v1::SsaInstr::Store& write = *Add().mutable_store();
    write.set_dst(store.dst().ptr());
    write.mutable_offset()->set_var(offset);
    write.mutable_value()->set_var(lines[store.src()]);
    Add().mutable_end_range()->set_start_idx(counter);
    loop.set_end_idx(Last());
  }

  const v1::BlockKernel& kernel_;
  Ssa ssa_;
  Place place_;
  std::vector<uint32_t> index_lines_;
};

}  // namespace

Ssa LowerBlockKernel(const v1::BlockKernel& kernel) { return BlockLowering(kernel).Run(); }

}  // namespace ugtune::ug
