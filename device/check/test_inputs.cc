#include "device/check/test_inputs.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <map>
#include <numeric>
#include <optional>

#include "base/parallel.h"
#include "base/util.h"
#include "device/check/float_bytes.h"

namespace ugtune {
namespace {

constexpr int64_t kLargestSmallInteger = 7;
// A longer last row, once repeated, would have too many terms to sum exactly.
constexpr int64_t kLongestDenseRow = 1 << 16;
// Even one chain of so many additions is within the bound of a blocked sum.
constexpr int64_t kLongestShortSum = 4096;
// So many indices gather more sectors than a GPU's L2 holds.
constexpr int64_t kShortestPeriod = 1 << 21;
constexpr int64_t kFewestRowsInPeriod = 11;
constexpr int64_t kFewestUnitsLeftOver = 8;
constexpr int64_t kLongestRowInPeriod = 1 << 20;
constexpr int64_t kFewestForAllGarbage = 32;
constexpr int64_t kElementsInAPiece = 1 << 16;

int64_t LongestReduction(const Kernel& kernel) {
  int64_t longest = 1;
  for (const Expr node : kernel.Nodes()) {
    if (node->IsFold()) longest = std::max(longest, kernel.TermsOf(node));
  }
  return longest;
}

bool HasFloat(const Kernel& kernel, Op op) {
  return std::ranges::any_of(kernel.Nodes(),
                             [&](Expr node) { return node->op == op && IsFloat(node->type); });
}

bool FoldsFloats(const Kernel& kernel) {
  return HasFloat(kernel, Op::kReduce) || HasFloat(kernel, Op::kScan);
}

// One element in this many is not zero: few enough that the longest sum stays exact.
uint64_t Sparseness(const Kernel& kernel) {
  const int64_t longest = LongestReduction(kernel);
  return longest <= 4096
             ? 2
             : std::max<uint64_t>(32, std::bit_ceil(static_cast<uint64_t>(longest)) >> 18);
}

int64_t RowLength(const Param& param) { return param.shape.empty() ? 1 : param.shape.back(); }

// One f16 in 32 would be NaN or infinite, and so every long sum. Without the top bit of its
// exponent, a float is under 2.
void KeepFloatsSmall(const InputRange& range, char* data) {
  constexpr char kTopOfExponent = 0x40;
  for (const auto& [first, step] : FloatBytesOf(range.kernel, range.param)) {
    for (int64_t i = range.first / step * step + first; i < range.end; i += step) {
      if (i >= range.first) data[i - range.first] &= ~kTopOfExponent;
    }
  }
}

void FillRandom(const InputRange& range, char* data) {
  const Param& param = range.param;
  const uint64_t seed = range.seed + range.first;
  const int64_t count = range.end - range.first;
  if (IsFloat(param.type)) {
    const double step = (param.high - param.low) * 0x1p-53;
    const double largest = LargestFinite(param.type);
    for (int64_t i = 0; i < count; ++i) {
      const double value =
          param.low + static_cast<double>(static_cast<int64_t>(Mix(seed + i) >> 11)) * step;
      StoreReal(data, i, param.type, std::clamp(value, -largest, largest));
    }
    return;
  }
  const int64_t low = Saturate(std::ceil(param.low), param.type);
  const int64_t high = std::max(Saturate(std::ceil(param.high) - 1, param.type), low);
  const unsigned __int128 choices = __int128{high} - low + 1;
  for (int64_t i = 0; i < count; ++i)
    StoreInt(data, i, param.type, static_cast<int64_t>(low + (Mix(seed + i) * choices >> 64)));
  KeepFloatsSmall(range, data);
}

bool SumsOrEquatesFloats(const Kernel& kernel) {
  const auto adds_floats = [](const Statement& s) { return s.adds && IsFloat(s.value->type); };
  return std::ranges::any_of(kernel.statements, adds_floats) ||
         std::ranges::any_of(kernel.Nodes(), [](Expr node) {
           return (node->IsFold() || node->op == Op::kEq || node->op == Op::kNe) &&
                  IsFloat(node->args[0]->type);
         });
}

// Mostly zeros, and small integers elsewhere. On a long sum the error bound of random inputs is
// wider than a term, but these sum exactly in any order, so a dropped tail shows. They also tie.
// All buffers are nonzero at the same places, so that their products are too.
void FillSparse(const InputRange& range, char* data) {
  const Param& param = range.param;
  std::vector<double> integers;
  for (int64_t n = -kLargestSmallInteger; n <= kLargestSmallInteger; ++n) {
    const auto value = static_cast<double>(n);
    if (n != 0 && value >= param.low && value <= param.high) integers.push_back(value);
  }
  if (!IsFloat(param.type) || integers.empty()) return FillRandom(range, data);
  const double background =
      param.low <= 0 && param.high >= 0
          ? 0
          : std::ranges::min(integers, {}, [](double n) { return std::fabs(n); });
  const uint64_t sparseness = Sparseness(range.kernel);
  const int64_t count = param.elements();
  const int64_t row = RowLength(param);
  const int64_t dense_from = row < count ? count - std::min(row, kLongestDenseRow) : count;
  for (int64_t i = range.first, column = i % row; i < range.end;
       ++i, column = column + 1 == row ? 0 : column + 1) {
    // Tails are where terms get lost, so the ends of rows and the last row are never zero.
    const bool at_end = column < 2 || column >= row - 4 || i >= dense_from;
    const bool nonzero = at_end || (Mix(i) & (sparseness - 1)) == 0;
    if (nonzero || background != 0)
      StoreReal(data, i - range.first, param.type,
                nonzero ? integers[Mix(range.seed + i) % integers.size()] : background);
  }
}

// Random values, but for the elements to which `value_at` gives one, by their row and column.
template <typename Rule>
void FillByPlace(const InputRange& range, char* data, const Rule& value_at) {
  FillRandom(range, data);
  const DType type = range.param.type;
  const int64_t length = RowLength(range.param);
  for (int64_t i = range.first; i < range.end; ++i) {
    const std::optional<double> value = value_at(i / length, i % length);
    if (!value) continue;
    IsFloat(type) ? StoreReal(data, i - range.first, type, *value)
                  : StoreInt(data, i - range.first, type, Saturate(*value, type));
  }
}

bool MasksFromData(const Kernel& kernel) {
  return HasFloat(kernel, Op::kReduce) && HasFloat(kernel, Op::kSelect) &&
         std::ranges::any_of(
             kernel.params, [](const Param& param) { return param.input && !IsFloat(param.type); });
}

// Masks and lengths at an end of their range, for a whole row or for its first tiles.
void FillEmptyRows(const InputRange& range, char* data) {
  const Param& param = range.param;
  if (IsFloat(param.type)) return FillRandom(range, data);
  const double low = std::ceil(param.low);
  const double high = std::max(std::ceil(param.high) - 1, low);
  FillByPlace(range, data, [&](int64_t row, int64_t column) -> std::optional<double> {
    const bool whole = row % 2 == 0;
    if (row % 5 == 4 || (!whole && column >= RowLength(param) * 3 / 4)) return std::nullopt;
    const int64_t turn =
        RowLength(param) == param.elements() ? column * 3 / RowLength(param) : row / 2;
    return turn % 3 == 1 ? high : low;
  });
}

bool MasksOrRescales(const Kernel& kernel) {
  return HasFloat(kernel, Op::kScan) ||
         (HasFloat(kernel, Op::kReduce) &&
          (HasFloat(kernel, Op::kSelect) || HasFloat(kernel, Op::kExp) ||
           HasFloat(kernel, Op::kExp2)));
}

// They are few, so that most results stay finite. One row starts with -inf and one is all -inf, as
// under a mask that is added. The last element is one that a causal mask hides from most rows.
void FillInfinities(const InputRange& range, char* data) {
  const Param& param = range.param;
  if (!IsFloat(param.type) || param.scalar) return FillRandom(range, data);
  const int64_t length = RowLength(param);
  const int64_t rows = param.elements() / length;
  FillByPlace(range, data, [&](int64_t row, int64_t column) -> std::optional<double> {
    if (rows > 1 && row == rows - 1 && column == length - 1) return INFINITY;
    const bool masked = rows >= 4 && (row == 2 || (row == 1 && column < length * 3 / 4));
    return masked ? std::optional<double>(-INFINITY) : std::nullopt;
  });
}

bool HasLongSum(const Kernel& kernel) {
  return FoldsFloats(kernel) && LongestReduction(kernel) > kLongestShortSum;
}

// Nearly equal terms all round the same way, so the error of one long chain of additions shows.
void FillLargeMean(const InputRange& range, char* data) {
  Param narrow = range.param;
  if (IsFloat(narrow.type)) {
    const double mean = 0.15 * narrow.low + 0.85 * narrow.high;
    narrow.low = mean;
    narrow.high = mean + std::fabs(mean) * 0x1p-15;
  }
  FillRandom({range.kernel, narrow, range.seed, range.first, range.end}, data);
}

bool DecidesOnFloats(const Kernel& kernel) {
  return std::ranges::any_of(kernel.Nodes(), [](Expr node) {
    const bool on_floats = !node->args.empty() && IsFloat(node->args[0]->type);
    return on_floats && (!IsFloat(node->type) || IsRounding(node->op));
  });
}

// Few values, whatever the range, with whole quotients that a reciprocal misses: 41 * (1 / 41) < 1.
void FillTies(const InputRange& range, char* data) {
  constexpr std::array kValues = {41.0, 41.0, 82.0, 164.0};
  if (!IsFloat(range.param.type)) return FillRandom(range, data);
  for (int64_t i = range.first; i < range.end; ++i)
    StoreReal(data, i - range.first, range.param.type,
              kValues.at(Mix(range.seed + i) % kValues.size()));
}

bool SeeksExtremes(const Kernel& kernel) {
  return std::ranges::any_of(kernel.Nodes(), [](Expr node) {
    return node->IsFold() && node->op != Op::kReduce &&
           (node->reduction() == Op::kMax || node->reduction() == Op::kMin);
  });
}

// Rows take turns: their extremes come last; they start with NaN; their extremes tie, a few times
// and far apart; or they are all NaN.
void FillPeaks(const InputRange& range, char* data) {
  const Param& param = range.param;
  const bool floats = IsFloat(param.type);
  const double low = floats ? param.low : std::ceil(param.low);
  const double high = floats ? param.high : std::ceil(param.high) - 1;
  if (param.scalar || high - low < (floats ? 0 : 2)) return FillRandom(range, data);
  Param inner = param;
  inner.low += floats ? (high - low) / 8 : 1;
  inner.high -= floats ? (high - low) / 8 : 1;
  const int64_t length = RowLength(param);
  const uint64_t spacing = std::max<int64_t>(length / 3, 3);
  FillByPlace({range.kernel, inner, range.seed, range.first, range.end}, data,
              [&](int64_t row, int64_t column) -> std::optional<double> {
                if (floats && (row % 16 == 3 || (row % 4 == 1 && column <= length / 2))) return NAN;
                const uint64_t rank =
                    row % 4 == 0 ? length - 1 - column : Mix(row, column) % spacing;
                return rank > 1 ? std::nullopt : std::optional(rank == 0 ? high : low);
              });
}

bool ScansProducts(const Kernel& kernel) {
  return std::ranges::any_of(kernel.Nodes(), [](Expr node) {
    return node->op == Op::kScan && node->reduction() == Op::kMul;
  });
}

// A long product of random values is zero. One of these never is: signs, with a few 2s and halves;
// or odd integers.
void FillUnits(const InputRange& range, char* data) {
  const auto longest = static_cast<uint64_t>(LongestReduction(range.kernel));
  FillByPlace(range, data, [&](int64_t row, int64_t column) -> std::optional<double> {
    const uint64_t bits = Mix(range.seed + row, column);
    if (!IsFloat(range.param.type)) return 1 + 2 * (bits % 4);
    const uint64_t rank = bits / 2 % std::max<uint64_t>(longest / 8, 4);
    return (bits % 2 == 0 ? 1 : -1) * (rank > 1 ? 1 : (rank == 0 ? 2 : 0.5));
  });
}

bool IsSteered(const Kernel& kernel) { return !SteeringUses(kernel).empty(); }

bool SumsToALength(const Kernel& kernel) {
  return HasFloat(kernel, Op::kReduce) &&
         std::ranges::any_of(SteeringUses(kernel), [](const auto& use) {
           return use.second.kind == SteeringUse::Kind::kLength;
         });
}

// NaN past a length, as in the slots of a cache that were never written.
void FillUnwritten(const InputRange& range, char* data) {
  const Param& param = range.param;
  FillRandom(range, data);
  if (!IsFloat(param.type)) return;
  for (const auto& [position, use] : SteeringUses(range.kernel)) {
    const int dim = IndexOf(param.shape, use.extent);
    if (use.kind != SteeringUse::Kind::kLength || dim < 0) continue;
    const int64_t slot = Product({param.shape.begin() + dim + 1, param.shape.end()});
    for (int64_t i = range.first; i < range.end; ++i) {
      if (i / slot % use.extent >= use.Halfway()) StoreReal(data, i - range.first, param.type, NAN);
    }
  }
}

// A longer input has garbage of every kind in one flavor.
bool IsSteeredByFew(const Kernel& kernel) {
  return std::ranges::any_of(SteeringUses(kernel), [&](const auto& use) {
    return kernel.params[use.first].elements() < kFewestForAllGarbage;
  });
}

bool Always(const Kernel& /*kernel*/) { return true; }

constexpr Flavor kBesideSamples = {"the sample", Always, FillRandom, Steering::kTypical};

constexpr std::array kFlavors = {
    Flavor{"random", Always, FillRandom, Steering::kTypical},
    Flavor{"sparse integer", SumsOrEquatesFloats, FillSparse},
    Flavor{"empty-row", MasksFromData, FillEmptyRows, Steering::kSkewed},
    Flavor{"infinite", MasksOrRescales, FillInfinities},
    Flavor{"large-mean", HasLongSum, FillLargeMean},
    Flavor{"tied", DecidesOnFloats, FillTies},
    Flavor{"peaked", SeeksExtremes, FillPeaks},
    Flavor{"unit", ScansProducts, FillUnits},
    Flavor{"unwritten", SumsToALength, FillUnwritten, Steering::kHalfway},
    Flavor{"skewed", IsSteered, FillSparse, Steering::kSkewed},
    Flavor{"garbage", IsSteered, FillRandom, Steering::kBelow},
    Flavor{"huge", IsSteeredByFew, FillRandom, Steering::kAbove},
};

bool IsPrime(int64_t number) {
  for (int64_t divisor = 2; divisor * divisor <= number; ++divisor) {
    if (number % divisor == 0) return false;
  }
  return true;
}

// What a period is a whole number of: rows, unless they are too long, and blocks of bytes.
int64_t PeriodUnit(const Kernel& kernel, const Param& param) {
  int64_t unit = RowLength(param) <= kLongestRowInPeriod ? RowLength(param) : 1;
  for (const Places& floats : FloatBytesOf(kernel, param)) {
    if (std::max(unit, floats.step) <= kLongestRowInPeriod) unit = std::lcm(unit, floats.step);
  }
  return unit;
}

}  // namespace

std::vector<const Flavor*> FlavorsFor(const Kernel& kernel) {
  return Filter(Map(kFlavors, [](const Flavor& flavor) { return &flavor; }),
                [&](const Flavor* flavor) { return flavor->tells(kernel); });
}

const Flavor& BesideSamples() { return kBesideSamples; }

const Flavor* MostExact(const std::vector<const Flavor*>& flavors) {
  const auto sparse = std::ranges::find(flavors, &FillSparse, &Flavor::fill);
  return sparse == flavors.end() || (*sparse)->steering != Steering::kDrawn ? flavors[0] : *sparse;
}

int64_t InputPeriod(const Kernel& kernel, const Param& param) {
  const int64_t count = param.elements();
  if (count < 2 * kShortestPeriod || !param.strides.empty()) return count;
  for (const auto& [position, use] : SteeringUses(kernel)) {
    if (use.IsSorted() && kernel.params[position].name == param.name) return count;
  }
  const int64_t unit = PeriodUnit(kernel, param);
  // An index that is off by whole periods would go unseen. With a prime number of units that is
  // no factor of the kernel's sizes, no mistaken stride, tile or wrapped offset is.
  for (int64_t units = std::max(kShortestPeriod / unit, kFewestRowsInPeriod);
       2 * units * unit <= count; ++units) {
    const auto is_multiple = [&](int64_t extent) { return extent > 0 && extent % units == 0; };
    // The last, unfinished period needs room for both ends of the flavor.
    const bool has_room = count / unit % units >= kFewestUnitsLeftOver;
    if (has_room && IsPrime(units) && std::ranges::none_of(param.shape, is_multiple) &&
        std::ranges::none_of(kernel.axes, is_multiple, &Axis::extent))
      return units * unit;
  }
  return count;
}

std::vector<char> MakeInput(const Kernel& kernel, const Flavor& flavor, int param, uint64_t seed) {
  const Param& input = kernel.params[param];
  const int64_t count = input.elements();
  const int64_t period = InputPeriod(kernel, input);
  const int size = SizeOf(input.type);
  std::vector<char> data(period * size);
  const std::map<int, SteeringUse> uses =
      IsInteger(input.type) ? SteeringUses(kernel) : std::map<int, SteeringUse>();
  const auto use = uses.find(param);
  const auto fill = [&](int64_t place, int64_t first, int64_t end) {
    ParallelPieces(end - first, kElementsInAPiece, [&](int64_t start, int64_t length) {
      const InputRange range = {kernel, input, Mix(seed, param), first + start,
                                first + start + length};
      char* piece = data.data() + (place + start) * size;
      if (use == uses.end()) return flavor.fill(range, piece);
      for (int64_t i = 0; i < length; ++i)
        StoreInt(piece, i, input.type,
                 SteeringValue(input, use->second, flavor.steering, range.seed, range.first + i));
    });
  };
  if (period == count) {
    fill(0, 0, count);
    return data;
  }
  // The input ends at `last` in the period. The half before that comes from the flavor's own end.
  const int64_t last = count % period;
  const int64_t tail = RoundUp(CeilDiv(last, 2), PeriodUnit(kernel, input));
  fill(0, 0, last - tail);
  fill(last - tail, count - tail, count);
  fill(last, last, period);
  return data;
}

}  // namespace ugtune
