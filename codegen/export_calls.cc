#include "codegen/export_calls.h"

#include <fmt/format.h>

#include "base/util.h"
#include "codegen/print/dialect.h"
#include "ir/message/formula_message.h"

namespace ugtune {
namespace {

template <typename Formulas, typename Plain>
std::string ListInC(const Formulas& formulas, const Plain& plain) {
  if (formulas.empty()) return fmt::format("{}", fmt::join(plain, ", "));
  const auto text = [](const v1::Formula& formula) {
    return "(cuuint64_t)" + InC(FormulaOf(formula));
  };
  return fmt::format("{}", fmt::join(Map(formulas, text), ", "));
}

std::string StartOf(const v1::Argument::Slice& slice, uint64_t kept_bytes) {
  const std::string offset = InC(slice.offset_formula(), slice.offset());
  if (kept_bytes == 0) return "workspace + " + offset;
  if (slice.offset() < kept_bytes) return "kept + " + offset;
  return fmt::format("workspace + ({} - {})", offset, kept_bytes);
}

std::string Encoding(const v1::Argument::TensorMap& map, const std::string& name,
                     uint64_t kept_bytes) {
  const v1::Argument& base = map.base();
  const std::string start =
      fmt::format("{} + {}",
                  base.has_workspace() ? StartOf(base.workspace(), kept_bytes)
                                       : fmt::format("(char*)arg{}", base.buffer()),
                  InC(map.offset_formula(), map.offset()));
  return fmt::format(
      "    if (error == cudaSuccess) error = ug_launch_encode(&{}, {}, "
      "{{CU_TENSOR_MAP_DATA_TYPE_{}, CU_TENSOR_MAP_SWIZZLE_{}, {}, {{{}}}, {{{}}}, {{{}}}}});\n",
      name, start, map.tf32() ? "TFLOAT32" : fmt::format("UINT{}", 8 * map.element_bytes()),
      map.swizzle_bytes() == 0 ? "NONE" : fmt::format("{}B", map.swizzle_bytes()),
      map.extents_size(), ListInC(map.extent_formulas(), map.extents()),
      ListInC(map.stride_formulas(), map.strides()), fmt::join(map.box(), ", "));
}

}  // namespace

std::string InC(const Formula& formula) {
  if (formula.operands.empty())
    return fmt::format("{}{}", formula.IsConst() ? "" : "size", formula.value);
  const Formula& right = formula.operands[1];
  const std::string a = InC(formula.operands[0]);
  const std::string b = InC(right);
  std::string_view name = TraitsOf(formula.op).name;
  if ((formula.op == Op::kDiv || formula.op == Op::kMod) && (!right.IsConst() || right.value == 0))
    name = formula.op == Op::kDiv ? "div" : "mod";
  return name.size() == 1 ? fmt::format("({} {} {})", a, name, b)
                          : fmt::format("ug_launch_{}({}, {})", name, a, b);
}

std::string InC(const v1::Formula& formula, uint64_t plain) {
  return formula.kind() == v1::Formula::KIND_UNSPECIFIED ? std::to_string(plain)
                                                         : InC(FormulaOf(formula));
}

std::string TypeOf(const Param& param) {
  const std::string element = ScalarTypeName(StorageType(param.type));
  return param.scalar ? element : fmt::format("{}{}*", param.output ? "" : "const ", element);
}

std::string Calls(const v1::Artifact& artifact, const Target& target, bool setup) {
  const bool gpu = target.gpu;
  std::string calls;
  for (int i = 0; i < artifact.launches_size(); ++i) {
    if ((i < static_cast<int>(artifact.setup())) != setup) continue;
    const v1::Launch& launch = artifact.launches(i);
    std::string slices;
    std::string encodings;
    std::vector<std::string> arguments;
    for (const v1::Argument& argument : launch.arguments()) {
      if (argument.has_tensor_map()) {
        const std::string name = fmt::format("map{}", arguments.size());
        slices += fmt::format("    CUtensorMap {};\n", name);
        encodings += Encoding(argument.tensor_map(), name, artifact.kept_bytes());
        arguments.push_back("&" + name);
      } else if (argument.has_workspace()) {
        slices += fmt::format("    char* slice{} = {};\n", arguments.size(),
                              StartOf(argument.workspace(), artifact.kept_bytes()));
        arguments.push_back(fmt::format("{}slice{}", gpu ? "&" : "", arguments.size()));
      } else if (argument.has_size()) {
        // The entry's type for it need not be int64_t itself.
        slices += fmt::format("    {} value{} = size{};\n", ScalarTypeName(DType::kI64),
                              arguments.size(), argument.size());
        arguments.push_back(fmt::format("&value{}", arguments.size()));
      } else {
        arguments.push_back(
            fmt::format("(void*){}arg{}", gpu || argument.has_scalar() ? "&" : "",
                        argument.has_scalar() ? argument.scalar() : argument.buffer()));
      }
    }
    const std::string blocks = InC(launch.blocks(), launch.grid().x());
    calls += fmt::format("  {}{{\n{}    void* arguments[] = {{{}}};\n",
                         launch.has_blocks() ? fmt::format("if ({} > 0) ", blocks) : "", slices,
                         fmt::join(arguments, ", "));
    if (!gpu) {
      calls += fmt::format("    {}(arguments);\n  }}\n", launch.entry());
      continue;
    }
    if (!target.hip) {
      calls += fmt::format(
          "    if (error == cudaSuccess) error = cudaFuncSetAttribute({}, "
          "cudaFuncAttributeMaxDynamicSharedMemorySize, {});\n",
          launch.entry(), launch.shared_bytes());
    }
    // The call above has made a context current, which the driver's function needs.
    calls += encodings;
    calls += fmt::format(
        "    if (error == {4}Success) error = {4}LaunchKernel((const void*){0}, dim3({2}), "
        "dim3({3}), arguments, {1}, stream);\n  }}\n",
        launch.entry(), launch.shared_bytes(), blocks, launch.block().x(),
        target.hip ? "hip" : "cuda");
  }
  return calls;
}

std::string InRanges(const std::vector<Size>& sizes, const std::vector<Size>* known) {
  std::vector<std::string> tests;
  for (int i = 0; i < Count(sizes); ++i) {
    if (known == nullptr || sizes[i].least > known->at(i).least)
      tests.push_back(fmt::format("size{} >= {}", i, sizes[i].least));
    if (known == nullptr || sizes[i].most < known->at(i).most)
      tests.push_back(fmt::format("size{} <= {}", i, sizes[i].most));
  }
  return tests.empty() ? "1" : fmt::format("{}", fmt::join(tests, " && "));
}

std::string Dispatching(const Kernel& kernel, std::span<const Plan> pieces,
                        const std::vector<std::string>& statements) {
  if (pieces.size() == 1) return statements[0];
  std::string text = "  ";
  for (int i = 0; i < Count(pieces); ++i) {
    if (i + 1 < Count(pieces))
      text += fmt::format("if ({}) ", InRanges(pieces[i].program.sizes, &kernel.sizes));
    text += "{\n";
    for (const char character : statements[i]) {
      if (text.back() == '\n') text += "  ";
      text += character;
    }
    text += i + 1 < Count(pieces) ? "  } else " : "  }\n";
  }
  return text;
}

}  // namespace ugtune
