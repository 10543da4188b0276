#include "base/cancellation.h"

#include <utility>

namespace ugtune {
namespace {

constexpr unsigned kStepsBetweenQuestions = 4096;

thread_local AbandonableWork* work_in_hand = nullptr;

}  // namespace

AbandonableWork::AbandonableWork(std::function<bool()> abandoned)
    : abandoned_(std::move(abandoned)), outer_(std::exchange(work_in_hand, this)) {}

AbandonableWork::~AbandonableWork() { work_in_hand = outer_; }

void StopIfAbandoned() {
  AbandonableWork* const work = work_in_hand;
  if (work != nullptr && ++work->steps_ % kStepsBetweenQuestions == 0 && work->abandoned_())
    throw Abandoned();
}

}  // namespace ugtune
