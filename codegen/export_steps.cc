#include "codegen/export_steps.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>
#include <span>

#include "base/util.h"
#include "codegen/export_calls.h"
#include "ir/message/formula_message.h"

namespace ugtune {
namespace {

constexpr std::string_view kPlacing = R"(
/* Finds where each buffer between the steps starts, and gives the end of those that are not kept. */
static int64_t ug_launch_place(int64_t* at{0}) {{
  const int64_t lengths[] = {{{1}}};
  /* For each: its length's position, the buffers that it lies above, and -1. */
  static const int table[] = {{{2}
  }};
  const int* next = table;
  int64_t ends[{3}], top = 0;
  for (int i = 0; i < {3}; ++i, ++next) {{
    const int64_t length = lengths[*next++];
    for (at[i] = 0; *next >= 0; ++next) at[i] = ends[*next] > at[i] ? ends[*next] : at[i];
    ends[i] = at[i] + (length > 0 ? (length + 255) / 256 * 256 : 0);
    if (i >= {4} && ends[i] > top) top = ends[i];
  }}
  return top;
}}
)";

// Each item after a comma.
std::string Continued(const std::vector<std::string>& items) {
  return items.empty() ? "" : fmt::format(", {}", fmt::join(items, ", "));
}

std::string SizeList(const Kernel& kernel, std::string_view type) {
  std::string text;
  for (int i = 0; i < Count(kernel.sizes); ++i) text += fmt::format(", {}size{}", type, i);
  return text;
}

std::string ArgumentList(const Kernel& kernel, bool typed, bool only_constants = false) {
  std::string text;
  for (int i = 0; i < Count(kernel.params); ++i) {
    if (only_constants && !kernel.params[i].constant) continue;
    text += fmt::format(", {}arg{}", typed ? TypeOf(kernel.params[i]) + " " : "", i);
  }
  return text;
}

class StepWriter {
 public:
  StepWriter(const Kernel& kernel, const v1::Artifact& outline,
             const std::vector<PlannedPart>& parts, std::span<const v1::Artifact> artifacts)
      : kernel_(kernel),
        outline_(outline),
        parts_(parts),
        target_(parts[0].pieces[0].target),
        buffers_(std::max(outline.intermediates_size(), 1)) {
    for (const PlannedPart& part : parts) {
      codes_.push_back(artifacts.first(part.pieces.size()));
      artifacts = artifacts.subspan(part.pieces.size());
    }
    auto end = static_cast<int64_t>(outline.kept_bytes());
    for (int i = 0; i < outline.steps_size(); ++i) {
      kept_starts_.push_back(end);
      if (!IsSetup(i)) end += KeptBytesOf(PartOf(i));
    }
    kept_starts_.push_back(end);
  }

  StepsInC Write() const {
    std::string helpers;
    for (int part = 0; part < Count(parts_); ++part) helpers += PartFunctions(part);
    helpers += PlaceFunction() + BytesFunction() + RunFunction();
    const std::string sizes = SizeList(kernel_, "");
    const auto call = [&](bool bound) {
      return StepsInC::Call{
          fmt::format("ug_launch_bytes({:d}{})", bound, sizes),
          Invoke("ug_launch_run",
                 fmt::format("{:d}, {}, workspace{}{}", bound, bound ? "(char*)ug_packed" : "0",
                             ArgumentList(kernel_, false), sizes))};
    };
    StepsInC steps = {helpers, call(false), call(true)};
    if (std::ranges::none_of(kernel_.params, &Param::constant)) return steps;
    steps.helpers += SetupFunction();
    steps.setup = Invoke("ug_launch_setup",
                         "(char*)ug_packed, workspace" + ArgumentList(kernel_, false, true));
    steps.setup_bytes = fmt::format("(ug_launch_bytes(1{}) + {}) / 256 * 256 + 256",
                                    LeastSizes(kernel_.sizes), MostSetupBytes());
    steps.packed_bytes = std::max<int64_t>(kept_starts_.back(), 256);
    return steps;
  }

 private:
  int PartOf(int step) const { return static_cast<int>(outline_.steps(step).part()); }
  bool IsSetup(int step) const { return step < static_cast<int>(outline_.setup()); }
  int64_t KeptBytesOf(int part) const {
    int64_t bytes = 0;
    for (const v1::Artifact& code : codes_[part]) bytes += static_cast<int64_t>(code.kept_bytes());
    return bytes;
  }
  static std::string LeastSizes(const std::vector<Size>& sizes) {
    return Continued(Map(sizes, [](const Size& size) { return std::to_string(size.least); }));
  }

  // What any piece's setup needs, at its least sizes.
  int64_t MostSetupBytes() const {
    int64_t most = 0;
    for (int part = 0; part < Count(parts_); ++part) {
      for (size_t i = 0; i < codes_[part].size(); ++i) {
        const v1::Artifact& code = codes_[part][i];
        if (code.kept_bytes() == 0) continue;
        const std::vector<int64_t> least = Map(parts_[part].pieces[i].program.sizes, &Size::least);
        const int64_t bytes = code.has_workspace() ? FormulaOf(code.workspace()).At(least)
                                                   : static_cast<int64_t>(code.workspace_bytes());
        most = std::max(most, bytes - static_cast<int64_t>(code.kept_bytes()));
      }
    }
    return most;
  }

  // On a GPU, a function that launches also takes the stream, and gives the first error.
  std::string Define(const std::string& name, const std::string& parameters,
                     const std::string& body) const {
    if (!target_.gpu) {
      return fmt::format("\n__attribute__((noinline)) static void {}({}) {{\n{}}}\n", name,
                         parameters, body);
    }
    return fmt::format(
        "\nstatic {0}Error_t {1}({2}, {0}Stream_t stream) {{\n  {0}Error_t error = {0}Success;\n{3}"
        "  return error;\n}}\n",
        api_, name, parameters, body);
  }
  std::string Invoke(const std::string& name, const std::string& arguments) const {
    if (!target_.gpu) return fmt::format("  {}({});\n", name, arguments);
    return fmt::format("  if (error == {}Success) error = {}({}, stream);\n", api_, name,
                       arguments);
  }

  // With a null `kept`, a part runs its own setup first, in the workspace.
  std::string PartFunctions(int part) const {
    const auto& [kernel, pieces] = parts_[part];
    std::vector<std::string> runs;
    std::vector<std::string> answers;
    std::string setups;
    uint64_t start = 0;
    for (const v1::Artifact& code : codes_[part]) {
      const std::vector<Size>& sizes = pieces[runs.size()].program.sizes;
      std::string& run = runs.emplace_back();
      answers.push_back(
          fmt::format("  return {};\n", InC(code.workspace(), code.workspace_bytes())));
      if (code.kept_bytes() > 0) {
        const std::string setup = Calls(code, target_, true);
        run = fmt::format(
            "  if (kept) {{\n  kept += {};\n  }} else {{\n  kept = workspace;\n"
            "  workspace += {};\n{}  }}\n",
            start, code.kept_bytes(), setup);
        for (int i = 0; i < Count(sizes); ++i)
          setups += fmt::format("  size{} = {};\n", i, sizes[i].least);
        setups += fmt::format("{}  kept += {};\n", setup, code.kept_bytes());
        start += code.kept_bytes();
      }
      run += Calls(code, target_);
    }
    const std::string sizes = SizeList(kernel, "int64_t ");
    const std::string parameters =
        "char* kept, char* workspace" + ArgumentList(kernel, true) + sizes;
    std::string text = Define(fmt::format("ug_launch_part{}", part), parameters,
                              Dispatching(kernel, pieces, runs));
    text +=
        fmt::format("\nstatic int64_t ug_launch_bytes{}({}) {{\n{}}}\n", part,
                    sizes.empty() ? "void" : sizes.substr(2), Dispatching(kernel, pieces, answers));
    if (!setups.empty()) text += Define(fmt::format("ug_launch_pack{}", part), parameters, setups);
    return text;
  }

  std::string PlaceFunction() const {
    std::map<std::string, int> positions;
    std::vector<std::string> lengths;
    std::string table;
    for (const v1::Artifact::Intermediate& buffer : outline_.intermediates()) {
      const auto [length, is_new] = positions.try_emplace(InC(buffer.bytes(), 0), Count(lengths));
      if (is_new) lengths.push_back(length->first);
      table += fmt::format("\n    {},", length->second);
      for (const uint32_t below : buffer.above()) table += fmt::format(" {},", below);
      table += " -1,";
    }
    if (lengths.empty()) {
      lengths = {"0"};
      table = "\n    0, -1,";
    }
    return fmt::format(
        kPlacing, SizeList(kernel_, "int64_t "), fmt::join(lengths, ", "), table, buffers_,
        std::ranges::count_if(outline_.intermediates(), &v1::Artifact::Intermediate::kept));
  }

  std::vector<std::string> SizesOf(int step) const {
    return Map(outline_.steps(step).sizes(), [](const v1::Formula& size) { return InC(size, 0); });
  }

  std::string BytesFunction() const {
    std::set<std::string> needs;
    for (int step = 0; step < outline_.steps_size(); ++step) {
      needs.insert(fmt::format("  most = ug_launch_max(most, ug_launch_bytes{}({}));\n",
                               PartOf(step), fmt::join(SizesOf(step), ", ")));
    }
    return fmt::format(
        "\nstatic int64_t ug_launch_bytes(int bound{}) {{\n  int64_t at[{}], most = 0;\n{}"
        "  return (bound ? 0 : {}) + ug_launch_place(at{}) + most;\n}}\n",
        SizeList(kernel_, "int64_t "), buffers_, fmt::join(needs, ""), outline_.kept_bytes(),
        SizeList(kernel_, ""));
  }

  // `kept` is where the step's part has its packed values. A setup reads only constants, and gets
  // 0 for the rest.
  std::string StepCall(int number, std::string_view function, const std::string& kept,
                       bool in_setup) const {
    const v1::Artifact::Step& step = outline_.steps(number);
    const Kernel& part = parts_[step.part()].kernel;
    std::vector<std::string> arguments;
    for (const v1::Artifact::Step::Operand& operand : step.operands()) {
      const Param& param = part.params[arguments.size()];
      std::string& text = arguments.emplace_back("0");
      if (operand.has_parameter() && (!in_setup || kernel_.params[operand.parameter()].constant))
        text = fmt::format("({})arg{}", TypeOf(param), operand.parameter());
      if (!operand.has_intermediate()) continue;
      const auto buffer = static_cast<int>(operand.intermediate());
      text = fmt::format("({})({} + at[{}])", TypeOf(param),
                         outline_.intermediates(buffer).kept() ? "kept" : "workspace", buffer);
    }
    const std::string sizes = in_setup ? LeastSizes(part.sizes) : Continued(SizesOf(number));
    std::string call = Invoke(fmt::format("ug_launch_{}{}", function, step.part()),
                              fmt::format("{}, scratch{}{}", kept, Continued(arguments), sizes));
    return call.insert(call.size() - 1, fmt::format(" /* {} */", step.name()));
  }

  std::string Placing(const std::string& sizes) const {
    return fmt::format(
        "  int64_t at[{}];\n  char* const scratch = workspace + ug_launch_place(at{});\n", buffers_,
        sizes);
  }

  std::string RunFunction() const {
    std::string body = fmt::format("  if (!bound) kept = workspace, workspace += {};\n{}",
                                   outline_.kept_bytes(), Placing(SizeList(kernel_, "")));
    for (int step = 0; step < outline_.steps_size(); ++step) {
      const bool packs = !IsSetup(step) && KeptBytesOf(PartOf(step)) > 0;
      body += IsSetup(step) ? "  if (!bound)" : "";
      body +=
          StepCall(step, "part",
                   packs ? fmt::format("bound ? kept + {} : 0", kept_starts_[step]) : "0", false);
    }
    return Define("ug_launch_run",
                  "int bound, char* kept, char* workspace" + ArgumentList(kernel_, true) +
                      SizeList(kernel_, "int64_t "),
                  body);
  }

  std::string SetupFunction() const {
    std::string body = Placing(LeastSizes(kernel_.sizes));
    for (int step = 0; step < outline_.steps_size(); ++step) {
      if (IsSetup(step)) {
        body += StepCall(step, "part", "0", true);
      } else if (KeptBytesOf(PartOf(step)) > 0) {
        body += StepCall(step, "pack", fmt::format("kept + {}", kept_starts_[step]), true);
      }
    }
    return Define("ug_launch_setup",
                  "char* kept, char* workspace" + ArgumentList(kernel_, true, true), body);
  }

  const Kernel& kernel_;
  const v1::Artifact& outline_;
  const std::vector<PlannedPart>& parts_;
  const Target& target_;
  const std::string api_ = target_.hip ? "hip" : "cuda";
  const int buffers_;                                 // C has no empty arrays.
  std::vector<std::span<const v1::Artifact>> codes_;  // By part.
  std::vector<int64_t> kept_starts_;                  // By step, and then the end.
};

}  // namespace

StepsInC WriteSteps(const Kernel& kernel, const v1::Artifact& outline,
                    const std::vector<PlannedPart>& parts,
                    const std::vector<v1::Artifact>& artifacts) {
  return StepWriter(kernel, outline, parts, artifacts).Write();
}

}  // namespace ugtune
