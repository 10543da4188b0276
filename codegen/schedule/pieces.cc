#include "codegen/schedule/pieces.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <span>

#include "base/util.h"
#include "ir/kernel/sizes.h"
#include "ir/notation/lexer.h"

namespace ugtune {
namespace {

// Each is compiled apart.
constexpr int kMostPieces = 64;
constexpr size_t kMostScheduleBytes = 4 << 20;

std::vector<Size> ParseWhen(const Program& whole, TokenStream& tokens) {
  const auto number = [&] {
    return IntegerValue(tokens.Expect(Token::Kind::kInteger, "a number"));
  };
  const std::vector<std::string> names = Map(whole.sizes, &Size::name);
  std::vector<Size> sizes = whole.sizes;
  do {
    const Token start = tokens.Peek();
    const int64_t id = tokens.Accept("@")
                           ? number()
                           : IndexOf(names, tokens.Expect(Token::Kind::kName, "a size").text);
    if (id < 0 || id >= Count(sizes)) {
      start.Refuse("kernel `{}` has no such run-time size; it has: {}", whole.name,
                   names.empty() ? "none" : fmt::format("{}", fmt::join(names, " ")));
    }
    const Size& declared = whole.sizes[id];
    Size& size = sizes[id];
    const bool has_typical = tokens.Accept("=");
    if (has_typical) size.typical = number();
    tokens.Expect("in");
    size.least = number();
    tokens.Expect("..");
    size.most = number() - 1;
    if (size.least > size.most || size.least < declared.least || size.most > declared.most) {
      start.Refuse("{}..{} is no part of the range of `{}`, {}..{}", size.least, size.most + 1,
                   size.name, declared.least, declared.most + 1);
    }
    const int64_t inside = std::clamp(size.typical, size.least, size.most);
    if (has_typical && inside != size.typical)
      start.Refuse("{} is not in {}..{}", size.typical, size.least, size.most + 1);
    size.typical = inside;
  } while (tokens.Accept(","));
  tokens.ExpectLineEnd();
  return sizes;
}

// Values within `box` that none of the pieces holds.
std::optional<std::vector<int64_t>> FindGap(std::vector<Size> box, std::span<const Piece> pieces) {
  if (pieces.empty()) return Map(box, &Size::least);
  for (size_t i = 0; i < box.size(); ++i) {
    const Size& held = pieces[0].program.sizes[i];
    const Size all = box[i];
    for (const Interval outside : {Interval{all.least, std::min(all.most, held.least - 1)},
                                   Interval{std::max(all.least, held.most + 1), all.most}}) {
      if (outside.min > outside.max) continue;
      box[i] = {.least = outside.min, .most = outside.max};
      if (auto gap = FindGap(box, pieces.subspan(1))) return gap;
    }
    box[i] = {.least = std::max(all.least, held.least), .most = std::min(all.most, held.most)};
    if (box[i].least > box[i].most) break;
  }
  return std::nullopt;
}

}  // namespace

Program ProgramWithin(const Kernel& kernel, const Program& whole, const std::vector<Size>& sizes) {
  return sizes == whole.sizes ? whole : Canonicalize(Narrowed(kernel, sizes));
}

std::string PrintWhen(const Program& whole, const std::vector<Size>& sizes, Naming naming) {
  std::vector<std::string> parts;
  for (size_t i = 0; i < sizes.size(); ++i) {
    const auto& [name, least, most, typical] = sizes[i];
    parts.push_back(fmt::format("{} = {} in {}..{}",
                                naming == Naming::kCaller ? name : fmt::format("@{}", i), typical,
                                least, most + 1));
  }
  return sizes == whole.sizes ? "" : fmt::format("when {}\n", fmt::join(parts, ", "));
}

std::string PrintPieces(const Program& whole, const std::vector<Piece>& pieces, Naming naming) {
  std::string text;
  for (const auto& [program, schedule] : pieces) {
    const std::string when = PrintWhen(whole, program.sizes, naming);
    text += when.empty() && !text.empty() ? "otherwise\n" : when;
    text += PrintSchedule(program, schedule, naming);
  }
  return text;
}

std::vector<Piece> ParsePieces(const Kernel& kernel, const Program& whole, std::string_view text,
                               std::string_view file_name) {
  if (text.size() > kMostScheduleBytes)
    Refuse("{}: it has {} bytes, over the limit of {}", file_name, text.size(), kMostScheduleBytes);
  TokenStream tokens(text, file_name);
  tokens.SkipLineEnds();
  std::vector<Piece> pieces;
  do {
    if (Count(pieces) == kMostPieces) tokens.Peek().Refuse("there are over {} pieces", kMostPieces);
    std::vector<Size> sizes = whole.sizes;
    if (tokens.Accept("when")) {
      sizes = ParseWhen(whole, tokens);
    } else if (!pieces.empty()) {
      tokens.Expect("otherwise");
      tokens.ExpectLineEnd();
    }
    Piece& piece = pieces.emplace_back(Piece{ProgramWithin(kernel, whole, sizes)});
    piece.schedule = ParseLaunches(piece.program, tokens);
  } while (!tokens.At(Token::Kind::kFileEnd));
  if (const auto gap = FindGap(whole.sizes, pieces)) {
    std::vector<std::string> values;
    for (size_t i = 0; i < gap->size(); ++i)
      values.push_back(fmt::format("{} = {}", whole.sizes[i].name, (*gap)[i]));
    tokens.Peek().Refuse("no piece is for {}: widen a `when`, or end with `otherwise`",
                         fmt::join(values, ", "));
  }
  return pieces;
}

}  // namespace ugtune
