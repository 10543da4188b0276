// ug's SSA, as its serde prints it, to the API's message. ug 0.5 has no serde; what it adds is
// spelled as that would.
#include <fmt/format.h>

#include <array>
#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/cancellation.h"
#include "base/json_size.h"
#include "base/util.h"
#include "ir/ug/ssa.h"

namespace ugtune::ug {
namespace {

using Json = nlohmann::json;
using Names = std::vector<std::string_view>;

// ug 0.0.1 labels a buffer with a pointer type, and 0.5 with its element's.
constexpr std::array kLabelledTypes = {v1::DTYPE_F32, v1::DTYPE_I32, v1::DTYPE_F16, v1::DTYPE_BF16,
                                       v1::DTYPE_I64, v1::DTYPE_F32, v1::DTYPE_I32};
constexpr int kFirstPointerLabel = 5;
// In the parser's events. An instruction has 25 at most, and ug writes 10 or so for each argument.
constexpr int kMostEventsInAnInstr = 256;
constexpr int kMostOtherEvents = 32 * kMostParams;
constexpr int kLongestJsonValue = 1 << 20;

void SetReal(v1::OpNode::Const& value, std::string_view type, double number) {
  if (type == "F16") return value.set_f16(static_cast<float>(RoundTo(number, DType::kF16)));
  if (type == "BF16") return value.set_bf16(static_cast<float>(RoundTo(number, DType::kBF16)));
  value.set_f32(static_cast<float>(RoundTo(number, DType::kF32)));
}

class SsaJsonReader {
 public:
  explicit SsaJsonReader(const v1::SsaJson& source) : source_(source) {}

  Ssa Read() {
    ssa_.file_name = source_.file_name().empty() ? "<json>" : source_.file_name();
    place_ = {ssa_.file_name};
    const Json root = Parse();
    if (!Field(root, "instrs").is_array()) place_.Refuse("`instrs` must be a list");
    const auto launch = [&](uint32_t given, const char* name) {
      return given == 0 && root.contains(name) ? Number(root, name) : given;
    };
    ssa_.code.set_name(source_.name());
    ssa_.code.set_grid(launch(source_.grid(), "grid"));
    ssa_.code.set_block(launch(source_.block(), "block"));
    InferInfinities();
    return std::move(ssa_);
  }

 private:
  // Reads each instruction as soon as it is whole, and keeps only the rest of the file as JSON.
  Json Parse() {
    const std::string& text = source_.text();
    if (text.size() > kMostTextBytes)
      place_.Refuse("it has {} bytes, over the limit of {}", text.size(), kMostTextBytes);
    if (const auto excess = JsonExcess(
            text, {.values = INT64_MAX, .items = kMostNodes, .value_bytes = kLongestJsonValue}))
      place_.Refuse("{}", *excess);
    using Event = Json::parse_event_t;
    bool after_key = false;
    bool in_list = false;
    int own_events = 0;
    int other_events = 0;
    const auto keeps = [&](int depth, Event event, const Json& value) {
      StopIfAbandoned();
      if (depth <= 1) {
        in_list = after_key && event == Event::array_start;
        after_key = event == Event::key && value == "instrs";
      }
      if (depth <= 1 || !in_list) {
        if (++other_events > kMostOtherEvents) place_.Refuse("it has too much beside `instrs`");
        return true;
      }
      if (++own_events > kMostEventsInAnInstr)
        ssa_.PlaceOf(ssa_.code.instrs_size()).Refuse("it is too large to be an instruction");
      if (depth > 2 || event == Event::object_start || event == Event::array_start) return true;
      own_events = 0;
      AddInstr(value);
      return false;
    };
    try {
      return Json::parse(text, keeps);
    } catch (const Json::exception& error) {
      // What follows the cause quotes the text, which may be long or not be UTF-8.
      const std::string_view what = error.what();
      const std::string_view cause = what.substr(what.find("] ") + 2);
      place_.Refuse("this is not JSON: {:.200}", cause.substr(0, cause.find("; last read")));
    }
  }

  void AddInstr(const Json& json) {
    const Place file = std::exchange(place_, ssa_.PlaceOf(line_ = ssa_.code.instrs_size()));
    if (line_ == kMostNodes) file.Refuse("it has over {} instructions", kMostNodes);
    ReadInstr(json, *ssa_.code.add_instrs());
    place_ = file;
    line_ = -1;
  }

  const Json& Field(const Json& object, const char* name) const {
    if (!object.contains(name)) {
      place_.Refuse("`{}` is missing{}", name,
                    line_ < 0 ? "; a protobuf Kernel in JSON must end in .pb.json" : "");
    }
    return object[name];
  }

  int64_t Integer(const Json& value, std::string_view what, Interval range) const {
    const bool too_large = value.is_number_unsigned() && value.get<uint64_t>() > INT64_MAX;
    if (!value.is_number_integer() || too_large || value.get<int64_t>() < range.min ||
        value.get<int64_t>() > range.max)
      place_.Refuse("`{}` must be an integer from {} to {}", what, range.min, range.max);
    return value.get<int64_t>();
  }
  uint32_t Number(const Json& object, const char* name) const {
    return Integer(Field(object, name), name, {0, UINT32_MAX});
  }

  int Choice(const Json& value, std::string_view what, const Names& names) const {
    const int found = value.is_string() ? IndexOf(names, value.get<std::string>()) : -1;
    if (found < 0) place_.Refuse("{} must be one of {}", what, fmt::join(names, ", "));
    return found;
  }

  // serde writes a variant as {"Name": fields}.
  std::pair<std::string_view, const Json&> Variant(const Json& value, std::string_view what,
                                                   const Names& names) const {
    const bool single = value.is_object() && value.size() == 1;
    return {names[Choice(single ? Json(value.begin().key()) : Json(), what, names)],
            *value.begin()};
  }

  int Label(const Json& label) const {
    return Choice(label, "`dtype`", {"F32", "I32", "F16", "BF16", "I64", "PtrF32", "PtrI32"});
  }
  v1::DType TypeOf(const Json& label) const { return kLabelledTypes.at(Label(label)); }

  void ReadConstant(const Json& json, v1::OpNode::Const& value, bool starts_accumulator = false) {
    const auto [type, number] = Variant(json, "a constant", {"F32", "I32", "F16", "BF16", "I64"});
    if (type == "I32")
      return value.set_i32(static_cast<int32_t>(Integer(number, type, LimitsOf(DType::kI32))));
    if (type == "I64") return value.set_i64(Integer(number, type, {}));
    if (number.is_null() && starts_accumulator) {
      nulls_[line_].type = type;
      return;
    }
    if (number.is_null()) RefuseNull(place_);
    if (!number.is_number()) place_.Refuse("`{}` must be a number", type);
    SetReal(value, type, number.get<double>());
  }

  [[noreturn]] static void RefuseNull(const Place& place) {
    place.Refuse(
        "this null could be inf, -inf or NaN; only the start of a Max or Min accumulator can be "
        "inferred, so write 1e39 or -1e39");
  }

  void ReadOperand(const Json& fields, const char* name, v1::SsaOperand& operand) {
    const auto [kind, value] = Variant(Field(fields, name), "an operand", {"Var", "Const"});
    if (kind == "Const") return ReadConstant(value, *operand.mutable_const_());
    operand.set_var(Integer(value, "Var", {0, UINT32_MAX}));
  }

  void ReadUnaryFields(const Json& fields, v1::SsaInstr::Unary& unary) {
    const Json& op = Field(fields, "op");
    if (op.contains("Cast")) {
      unary.set_op(v1::UNARY_OP_CAST);
      unary.set_dtype(TypeOf(op["Cast"]));
    } else {
      unary.set_op(
          static_cast<v1::UnaryOp>(1 + Choice(op, R"(an `op` other than {"Cast": TYPE})",
                                              {"Exp", "Neg", "Id", "Sin", "Cos", "Sqrt"})));
    }
    ReadOperand(fields, "arg", *unary.mutable_arg());
  }

  void ReadRangeFields(const Json& fields, v1::SsaInstr::Range& range) {
    range.set_end_idx(Number(fields, "end_idx"));
    ReadOperand(fields, "lo", *range.mutable_lo());
    ReadOperand(fields, "up", *range.mutable_up());
    if (fields.contains("step")) range.set_step(Integer(fields["step"], "step", {1, UINT32_MAX}));
  }

  void ReadInstr(const Json& json, v1::SsaInstr& instr) {
    if (json == "EndIf") {
      instr.mutable_end_if();
      return;
    }
    if (json == "Barrier") {
      instr.mutable_barrier();
      return;
    }
    const auto [kind, fields] =
        Variant(json, "an instruction other than \"Barrier\" and \"EndIf\"",
                {"DefineGlobal", "DefineLocal", "Special", "Const", "DefineAcc", "Assign", "Unary",
                 "Binary", "Load", "Store", "Range", "EndRange", "If", "ReduceLocal"});
    if ((kind == "Load" || kind == "Store") && Label(Field(fields, "dtype")) >= kFirstPointerLabel)
      ssa_.pointer_labels.insert(line_);
    if (kind == "DefineGlobal") {
      instr.mutable_define_global()->set_index(Number(fields, "index"));
      instr.mutable_define_global()->set_dtype(TypeOf(Field(fields, "dtype")));
    } else if (kind == "DefineLocal") {
      instr.mutable_define_local()->set_size(Number(fields, "size"));
      instr.mutable_define_local()->set_dtype(TypeOf(Field(fields, "dtype")));
    } else if (kind == "Special") {
      instr.set_special(static_cast<v1::SsaInstr::Special>(
          1 + Choice(fields, "a Special", {"GridIdx", "LocalIdx", "BlockIdx", "ThreadIdx"}) % 2));
    } else if (kind == "Const") {
      ReadConstant(fields, *instr.mutable_const_());
    } else if (kind == "DefineAcc") {
      ReadConstant(fields, *instr.mutable_define_acc(), true);
    } else if (kind == "Assign") {
      instr.mutable_assign()->set_dst(Number(fields, "dst"));
      ReadOperand(fields, "src", *instr.mutable_assign()->mutable_src());
    } else if (kind == "Unary") {
      ReadUnaryFields(fields, *instr.mutable_unary());
    } else if (kind == "Binary") {
      instr.mutable_binary()->set_op(
          static_cast<v1::BinaryOp>(1 + Choice(Field(fields, "op"), "`op`",
                                               {"Add", "Sub", "Mul", "Div", "Min", "Max", "Mod"})));
      ReadOperand(fields, "lhs", *instr.mutable_binary()->mutable_lhs());
      ReadOperand(fields, "rhs", *instr.mutable_binary()->mutable_rhs());
    } else if (kind == "Load") {
      instr.mutable_load()->set_src(Number(fields, "src"));
      ReadOperand(fields, "offset", *instr.mutable_load()->mutable_offset());
    } else if (kind == "Store") {
      instr.mutable_store()->set_dst(Number(fields, "dst"));
      ReadOperand(fields, "offset", *instr.mutable_store()->mutable_offset());
      ReadOperand(fields, "value", *instr.mutable_store()->mutable_value());
    } else if (kind == "Range") {
      ReadRangeFields(fields, *instr.mutable_range());
    } else if (kind == "If") {
      instr.mutable_if_()->set_end_idx(Number(fields, "end_idx"));
      ReadOperand(fields, "cond", *instr.mutable_if_()->mutable_cond());
    } else if (kind == "ReduceLocal") {
      instr.mutable_reduce_local()->set_op(static_cast<v1::ReduceOp>(
          1 + Choice(Field(fields, "op"), "`op`", {"Sum", "Prod", "Max", "Min"})));
      ReadOperand(fields, "arg", *instr.mutable_reduce_local()->mutable_arg());
    } else {
      instr.mutable_end_range()->set_start_idx(Number(fields, "start_idx"));
    }
  }

  // serde prints what is not finite as null. A maximum starts at -inf, and a minimum at inf.
  void InferInfinities() {
    const auto& instrs = ssa_.code.instrs();
    for (const v1::SsaInstr& instr : instrs) {
      const uint32_t accumulator = instr.assign().dst();
      if (!instr.has_assign() || !nulls_.contains(accumulator)) continue;
      const v1::SsaOperand& source = instr.assign().src();
      const v1::SsaInstr::Binary& fold =
          source.has_var() && std::cmp_less(source.var(), instrs.size())
              ? instrs[static_cast<int>(source.var())].binary()
              : v1::SsaInstr::Binary::default_instance();
      const auto is_it = [&](const v1::SsaOperand& x) {
        return x.has_var() && x.var() == accumulator;
      };
      nulls_[accumulator].folds.insert(
          is_it(fold.lhs()) || is_it(fold.rhs()) ? fold.op() : v1::BINARY_OP_UNSPECIFIED);
    }
    for (const auto& [number, accumulator] : nulls_) {
      const std::set<v1::BinaryOp>& folds = accumulator.folds;
      const int line = static_cast<int>(number);
      if (folds != std::set{v1::BINARY_OP_MAX} && folds != std::set{v1::BINARY_OP_MIN})
        RefuseNull(ssa_.PlaceOf(line));
      SetReal(*ssa_.code.mutable_instrs(line)->mutable_define_acc(), accumulator.type,
              folds.contains(v1::BINARY_OP_MAX) ? -INFINITY : INFINITY);
    }
  }

  struct StartsAtNull {
    std::string type;
    std::set<v1::BinaryOp> folds;
  };

  const v1::SsaJson& source_;
  Ssa ssa_;
  Place place_;
  int line_ = -1;
  std::map<uint32_t, StartsAtNull> nulls_;  // Accumulators, by line.
};

}  // namespace

Ssa ReadSsaJson(const v1::SsaJson& json) { return SsaJsonReader(json).Read(); }

}  // namespace ugtune::ug
