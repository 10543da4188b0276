#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace ugtune {

// 1, 2, 4, ... up to `most`.
std::vector<int64_t> PowersOfTwo(int64_t most);
// Those of `options` that are at most `most`; the first if none is.
std::vector<int64_t> UpTo(const std::vector<int64_t>& options, int64_t most);
// The least power of two that covers `count`, or `most` if that is less.
inline int64_t Covering(int64_t count, int64_t most = INT64_MAX) {
  return std::min<int64_t>(std::bit_ceil(static_cast<uint64_t>(count)), most);
}

// The choices that were made on purpose. Every other knob follows its default, which may depend on
// these, so changing one knob moves the ones that go with it.
using KnobValues = std::map<std::string, int64_t>;

struct Knob {
  std::string name;
  std::vector<int64_t> options;  // Ascending.
  int64_t value = 0;
};

// What a schedule generator asks for its choices. It records each question, so a space is never
// listed: running the generator shows which knobs a schedule has.
class Knobs {
 public:
  // With a seed, knobs that are not given are drawn at random.
  explicit Knobs(KnobValues given, std::optional<uint64_t> seed = std::nullopt)
      : given_(std::move(given)), seed_(seed) {}

  // Names from here on start with this number and a dot. A given name with none applies in all.
  void Enter(int stage) { scope_ = std::to_string(stage) + "."; }

  // The option nearest to what was given for `name`, else nearest to `usual`.
  int64_t Pick(const std::string& name, std::vector<int64_t> options, int64_t usual);
  bool Flag(const std::string& name, bool usual) { return Pick(name, {0, 1}, usual ? 1 : 0) != 0; }
  // A power of two, at most `most`, and no more than `count` needs.
  int64_t Share(const std::string& name, int64_t count, int64_t most, int64_t usual) {
    return Pick(name, PowersOfTwo(Covering(count, most)), usual);
  }

  const KnobValues& given() const { return given_; }
  const std::vector<Knob>& asked() const { return asked_; }

 private:
  KnobValues given_;
  std::optional<uint64_t> seed_;
  std::string scope_;
  std::vector<Knob> asked_;
};

}  // namespace ugtune
