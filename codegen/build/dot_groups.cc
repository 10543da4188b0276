// The words that a CPU's dot instruction takes: neighbours along its depth, side by side.
#include <algorithm>
#include <optional>

#include "codegen/build/nest_context.h"

namespace ugtune {
namespace {

constexpr Interval kByteRange = {0, 255};
constexpr int64_t kEachByte = 0x01010101;

// Makes a word of a value, for all the values of the variable `element`.
class GroupPacker {
 public:
  GroupPacker(Builder& builder, Expr element)
      : b_(builder), element_(element), depth_(static_cast<int>(element->extent())) {}

  // Of `value + offset`, and zero where `counts` fails.
  Expr Pack(Expr value, int64_t offset, Expr counts) {
    const Expr apart =
        OneByOne(b_.Select(counts, b_.Add(value, offset), b_.Number(0, value->type)));
    const Expr together = AtOnce(value, offset);
    const Expr all_count = Throughout(counts);
    if (together == nullptr || all_count == nullptr) return apart;
    return b_.Select(whole_, b_.Select(all_count, together, Word(0)), apart);
  }

 private:
  // Each byte of `word`, taken as unsigned, is a value plus `offset`.
  struct Bytes {
    Expr word = nullptr;
    int64_t offset = 0;
  };

  Expr Word(int64_t bits) const { return b_.Int(bits, DType::kU32); }
  Expr EachByte(int64_t byte) const { return Word((byte & 0xff) * kEachByte); }
  Expr At(int element, Expr value) const {
    return Substitution(b_, {{element_->var(), b_.Int(element)}})(value);
  }
  Expr Xor(Expr word, int64_t byte) const {
    return byte == 0 ? word : b_.Apply(Op::kXor, {word, EachByte(byte)});
  }

  Expr OneByOne(Expr value) const {
    if (IsFloat(value->type)) {
      const Expr bits = b_.Bitcast(DType::kU32, value);
      return b_.Or(b_.Apply(Op::kShr, {At(0, bits), Word(16)}), At(1, bits));
    }
    const int width = 32 / depth_;
    const Expr bits = b_.And(b_.Cast(DType::kU32, value), Word((1 << width) - 1));
    Expr word = At(0, bits);
    for (int i = 1; i < depth_; ++i)
      word = b_.Or(word, b_.Apply(Op::kShl, {At(i, bits), Word(int64_t{i} * width)}));
    return word;
  }

  // From whole words of memory. Null if that cannot be done.
  Expr AtOnce(Expr value, int64_t offset) {
    if (IsFloat(value->type)) {
      const bool widens = value->op == Op::kCast && value->args[0]->type == DType::kBF16;
      return widens ? Load(value->args[0]) : nullptr;
    }
    if (depth_ == 4) return LowBytes(value, offset);
    if (value->op != Op::kCast || offset != 0) return nullptr;
    const Expr source = value->args[0];
    if (source->type == DType::kI8) return Widened(Load(source, DType::kI16));
    return source->type == DType::kI16 ? Load(source) : nullptr;
  }

  // Each of two signed bytes in 16 bits.
  Expr Widened(Expr bytes) const {
    if (bytes == nullptr) return nullptr;
    const Expr both = b_.Cast(DType::kU32, b_.Cast(DType::kI32, bytes));
    const Expr top = b_.Cast(DType::kI32, b_.Apply(Op::kShl, {both, Word(24)}));
    const Expr first = b_.Cast(DType::kU32, b_.Apply(Op::kShr, {top, b_.Int(24, DType::kI32)}));
    return b_.Or(b_.And(first, Word(0xffff)),
                 b_.And(b_.Apply(Op::kShl, {both, Word(8)}), Word(0xffff0000)));
  }

  // True if `mask` holds for every element. Where it may hold for just some, `whole_` is false.
  Expr Throughout(Expr mask) {
    Expr all = b_.Bool(true);
    for (const Expr test : Conjuncts(mask)) {
      if (test->Uses(element_) &&
          (!IsIndexTest(test) || !Linear::Of(test->args[0]).Stride(element_->var())))
        return nullptr;
      const Expr ends = b_.And(At(0, test), At(depth_ - 1, test));
      if (ends != At(0, test)) whole_ = b_.And(whole_, ends);
      all = b_.And(all, ends);
    }
    return all;
  }

  Expr Load(Expr load, DType all = DType::kU32) {
    if (load->op != Op::kLoad || SizeOf(load->type) * depth_ != SizeOf(all) ||
        Linear::Of(load->index()).Stride(element_->var()) != 1)
      return nullptr;
    const Expr mask = Throughout(load->mask());
    return mask == nullptr ? nullptr : b_.Load(load->buffer(), all, At(0, load->index()), mask);
  }

  // The low eight bits of each `value + offset`. No carry passes from one byte to the next.
  Expr LowBytes(Expr value, int64_t offset) {
    const std::optional<Bytes> bytes = BytesOf(value);
    if (!bytes) return value->op == Op::kShl && offset == 0 ? ShiftedOut(value) : nullptr;
    const int64_t added = offset - bytes->offset;
    Expr word = bytes->word;
    if ((added & 0x7f) != 0) {
      const bool has_top_bits = value->range.max + bytes->offset > 0x7f;
      const Expr sum =
          b_.Add(has_top_bits ? b_.And(word, EachByte(0x7f)) : word, EachByte(added & 0x7f));
      word = has_top_bits ? b_.Apply(Op::kXor, {sum, b_.And(word, EachByte(0x80))}) : sum;
    }
    return Xor(word, added & 0x80);
  }

  // The low bits of a shift to the left, whose result may not fit in a byte.
  Expr ShiftedOut(Expr shift) {
    const Expr count = shift->args[1];
    const Expr word = LowBytes(shift->args[0], 0);
    if (word == nullptr || count->Uses(element_) || !count->range.Within({0, 7})) return nullptr;
    const Expr by = b_.Cast(DType::kU32, count);
    return b_.Apply(Op::kShl, {b_.And(word, BitsThatStay(by)), by});
  }

  Expr BitsThatStay(Expr shifted_by) const {
    return b_.Mul(b_.Apply(Op::kShr, {Word(0xff), shifted_by}), kEachByte);
  }

  std::optional<Bytes> BytesOf(Expr value) {
    if (!IsInteger(value->type)) return std::nullopt;
    const auto [entry, fresh] = bytes_.try_emplace(value);
    if (fresh) entry->second = BytesAnew(value);
    return entry->second;
  }

  std::optional<Bytes> BytesAnew(Expr value) {
    const auto of = [&](Expr word, int64_t offset = 0) {
      return word == nullptr ? std::nullopt : std::optional(Bytes{Xor(word, offset), offset});
    };
    const int64_t sign = value->type == DType::kI8 ? 0x80 : 0;
    if (value->IsConst()) return Bytes{Word(0), -value->integer};
    if (value->op == Op::kLoad) return of(Load(value), sign);
    if (value->args.empty()) return std::nullopt;
    const Expr a = value->args[0];
    const Expr b = value->args.back();
    switch (value->op) {
      case Op::kCast:
        if (a->range.Within(LimitsOf(value->type))) return BytesOf(a);
        return SizeOf(value->type) == 1 ? of(LowBytes(a, 0), sign) : std::nullopt;
      case Op::kAdd:
      case Op::kSub: {
        std::optional<Bytes> bytes = BytesOf(a);
        if (!bytes || !b->IsConst() || value->range == LimitsOf(value->type)) return std::nullopt;
        bytes->offset += value->op == Op::kAdd ? -b->integer : b->integer;
        return bytes;
      }
      case Op::kAnd:
      case Op::kOr:
      case Op::kXor: {
        if (!value->range.Within(kByteRange)) return std::nullopt;
        const Expr left = LowBytes(a, 0);
        const Expr right = LowBytes(b, 0);
        return of(left == nullptr || right == nullptr ? nullptr
                                                      : b_.Apply(value->op, {left, right}));
      }
      case Op::kShl:
      case Op::kShr: return Shifted(value);
      default: return std::nullopt;
    }
  }

  std::optional<Bytes> Shifted(Expr shift) {
    const Expr count = shift->args[1];
    const std::optional<Bytes> bytes = BytesOf(shift->args[0]);
    if (!bytes || count->Uses(element_) || !count->range.Within({0, 7})) return std::nullopt;
    const Expr by = b_.Cast(DType::kU32, count);
    const Expr word = b_.Apply(shift->op, {bytes->word, by});
    if (shift->op == Op::kShl) {
      if (bytes->offset != 0 || !shift->range.Within(kByteRange)) return std::nullopt;
      return Bytes{word};
    }
    if (bytes->offset != 0 && (!count->IsConst() || bytes->offset % (1 << count->integer) != 0))
      return std::nullopt;
    return Bytes{b_.And(word, BitsThatStay(by)), bytes->offset >> count->range.max};
  }

  Builder& b_;
  Expr element_;
  int depth_;
  Expr whole_ = b_.Bool(true);
  std::map<Expr, std::optional<Bytes>> bytes_;
};

}  // namespace

Expr NestContext::GroupAt(Expr factor, const Point& at) const {
  if (const PackedValue* packed = nest_.Packed(factor); packed != nullptr && packed->words)
    return ReadPacked(*packed, at);
  const AtomPlan& atom = nest_.atom;
  const Expr element = launch_.routine.NewVar("element", atom.Group());
  Point each = at;
  each.index[atom.depth] = builder().Add(at.index.at(atom.depth), element);
  const Stage& sum = program().stages[nest_.folds[0]];
  Expr counts = GuardOf(each, sum.reduced);
  const auto masks = [&](const DotFold& dot) {
    return dot.masked >= 0 && dot.factors[dot.masked] == factor;
  };
  if (std::ranges::any_of(atom.dots, masks))
    counts = builder().And(counts, ValueAt(each, TermOf(sum).counts));
  return GroupPacker(builder(), element).Pack(ValueAt(each, factor), atom.OffsetOf(factor), counts);
}

}  // namespace ugtune
