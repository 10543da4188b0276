#pragma once

#include <string_view>

#include "search/strategy/strategy.h"

namespace ugtune {

// A space that was measured whole, for judging the strategy with no device. Its CSV has a column
// of integers for each knob and then `time_ms`, which is empty where the run failed. A point is a
// data row, counted from 0.
class RecordedSpace : public KnobSpace {
 public:
  RecordedSpace(std::string_view csv, std::string_view file_name);

  // The rows that the strategy tries, in order: `evaluations` of them, or all.
  std::vector<int> Replay(int evaluations, uint64_t seed);

  const Point& At(int point) const override;
  std::optional<int> With(int point, const std::string& knob, int64_t value) override;
  std::optional<int> Random(uint64_t seed) override {
    return static_cast<int>(seed % rows_.size());
  }
  int StepsPerRound() const override { return INT32_MAX; }
  int DrawsPerRound() const override { return 1024; }

 private:
  std::vector<Knob> knobs_;
  std::vector<std::vector<int64_t>> rows_;
  std::vector<std::optional<double>> times_;
  std::map<std::vector<int64_t>, int> row_of_;
  mutable std::map<int, Point> points_;
};

}  // namespace ugtune
