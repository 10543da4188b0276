#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "search/model/gaussian_process.h"
#include "search/space/shape/knobs.h"

namespace ugtune {

// A space of knob settings, which need not be listed. Its legal points have numbers.
class KnobSpace {
 public:
  struct Point {
    std::vector<Knob> knobs;
    std::vector<double> figures;  // Of an estimate, on any scale; as many for each point.
  };

  virtual ~KnobSpace() = default;
  virtual const Point& At(int point) const = 0;
  // Each gives nothing if what it comes to is illegal.
  virtual std::optional<int> With(int point, const std::string& knob, int64_t value) = 0;
  virtual std::optional<int> Random(uint64_t seed) = 0;
  // How many calls of With, and of Random, one round can afford.
  virtual int StepsPerRound() const = 0;
  virtual int DrawsPerRound() const = 0;
};

// Says which points to try next. It sees knobs, figures and times, and nothing of schedules.
//
// After a few opening points, a Gaussian process of the times so far picks among the neighbours of
// the fastest few and some random points. docs/search.md has the method and its scores.
class Strategy {
 public:
  Strategy(KnobSpace& space, uint64_t seed) : space_(space), random_(seed) {}

  // The search then opens with small steps from this point, and not with random ones.
  void StartNear(int point);
  // It is proposed before any other.
  void Suggest(int point) { suggested_.push_back(point); }
  // Up to `count` points, none proposed or observed before. Empty if this round found none.
  std::vector<int> Propose(int count);
  // With no time, the point failed.
  void Observe(int point, std::optional<double> time);

 private:
  struct Feature {
    int column = 0;
    double low = 0;
    double high = 0;
  };
  struct Observation {
    int point = 0;
    double time = 0;  // Infinite for a failure.
  };
  struct Neighbourhood {
    std::vector<std::pair<std::string, int64_t>> unexplored;
    std::vector<int> points;
  };

  std::optional<int> OpeningPoint();
  void AddNeighbours(int point, int& steps_left, std::vector<int>& candidates);
  // Gives how many of the leading ones are nearest the fastest point.
  int GatherCandidates(std::vector<int>& candidates);
  void Describe(int point);
  GaussianProcess::Rows RowsOf(const std::vector<int>& points) const;
  std::vector<int> Choose(int count);

  KnobSpace& space_;
  std::mt19937_64 random_;
  bool has_start_ = false;
  std::deque<int> suggested_;
  std::set<int> tried_;
  std::vector<Observation> observations_;  // Fastest first.
  std::map<int, Neighbourhood> neighbourhoods_;

  GaussianProcess model_;
  size_t fitted_on_ = 0;
  std::map<std::string, Feature> features_;
  std::map<int, std::vector<std::pair<const Feature*, double>>> descriptions_;
};

}  // namespace ugtune
