#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "ir/kernel/kernel.h"
#include "ugtune/v1/kernel.pb.h"

namespace ugtune {

// A signature's parameters, and how their shapes follow from its run-time sizes.
class Shapes {
 public:
  // The shape that a caller has for a parameter, or null if that is not known.
  using Given = std::function<const std::vector<int64_t>*(int param)>;
  enum class Unknown { kRefused, kTypical };

  // If the shapes come from files, errors name the one for each parameter.
  explicit Shapes(const v1::Signature& signature, std::vector<std::string> files = {});

  const std::vector<Param>& params() const { return params_; }
  const std::vector<Size>& sizes() const { return sizes_; }

  // Reads the run-time sizes. Refuses one out of range, and any shape that does not agree with
  // them.
  std::vector<int64_t> SizesOf(const Given& given, Unknown unknown = Unknown::kRefused) const;
  // Refuses too many or too few values, and one out of range.
  void RequireInRange(const std::vector<int64_t>& values) const;

  std::vector<int64_t> ShapeAt(int param, const std::vector<int64_t>& values) const;
  int64_t BytesAt(int param, const std::vector<int64_t>& values) const;  // If it were dense.

 private:
  struct Dimension {
    int param = 0;
    int dim = 0;
  };

  int64_t LengthAt(int param, int dim, const std::vector<int64_t>& values) const;
  const Dimension* SourceOf(int size, const Given& given) const;
  [[noreturn]] void RefuseShape(int param, const Given& given,
                                const std::vector<int64_t>& values) const;

  std::vector<Param> params_;
  std::vector<Size> sizes_;
  std::vector<std::vector<Dimension>> wholes_;  // Those that are each size, the signature's first.
  bool open_ended_;
  std::vector<std::string> files_;
};

}  // namespace ugtune
