#include "ir/ug/ssa.h"

#include <algorithm>
#include <cmath>

namespace ugtune::ug {

std::string Ssa::NameOf(int line) const {
  return origins.empty() ? fmt::format("instruction {}", line) : origins[line];
}

Place Ssa::PlaceOf(int line) const {
  return {file_name.empty() ? NameOf(line) : fmt::format("{}: {}", file_name, NameOf(line))};
}

std::optional<ThreadCost> CostPerThread(const Ssa& ssa) {
  const auto& instrs = ssa.code.instrs();
  const auto line_at = [&](uint32_t line) -> const v1::SsaInstr& {
    return std::cmp_less(line, instrs.size()) ? instrs[static_cast<int>(line)]
                                              : v1::SsaInstr::default_instance();
  };
  const auto bound = [&](const v1::SsaOperand& operand) -> std::optional<double> {
    const v1::OpNode::Const& value =
        operand.has_var() ? line_at(operand.var()).const_() : operand.const_();
    if (value.has_i64()) return static_cast<double>(value.i64());
    return value.has_i32() ? std::optional<double>(value.i32()) : std::nullopt;
  };
  ThreadCost cost;
  std::vector<double> weights = {1};
  for (int line = 0; line < instrs.size(); ++line) {
    const v1::SsaInstr& instr = instrs[line];
    if (instr.has_range()) {
      const std::optional<double> low = bound(instr.range().lo());
      const std::optional<double> high = bound(instr.range().up());
      if (!low || !high) return std::nullopt;
      // ug rounds down, and so leaves out a last step that is partial.
      const double trips =
          std::floor(std::max(*high - *low, 0.0) / std::max(instr.range().step(), 1U));
      weights.push_back(std::min(weights.back() * trips, 0x1p64));
    } else if (instr.has_end_range()) {
      weights.pop_back();
      if (weights.empty()) return std::nullopt;
    } else if (instr.has_unary() || instr.has_binary()) {
      cost.flops += weights.back();
    } else if (instr.has_load() || instr.has_store()) {
      const v1::SsaInstr& buffer =
          line_at(instr.has_load() ? instr.load().src() : instr.store().dst());
      const DType type = ReadType(buffer.has_define_local() ? buffer.define_local().dtype()
                                                            : buffer.define_global().dtype(),
                                  ssa.PlaceOf(line));
      cost.mem_in_bytes += weights.back() * (ssa.pointer_labels.contains(line) ? 8 : SizeOf(type));
    }
  }
  return cost;
}

}  // namespace ugtune::ug
