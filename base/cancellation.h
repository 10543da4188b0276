#pragma once

#include <exception>
#include <functional>

// Ends long computations that nobody waits for any more, without passing a flag through them.
namespace ugtune {

// It is no Error, so code that tries an alternative after a refusal lets it pass.
class Abandoned : public std::exception {
 public:
  const char* what() const noexcept override { return "the call was cancelled"; }
};

// While one lives, StopIfAbandoned on its thread asks `abandoned`.
class AbandonableWork {
 public:
  explicit AbandonableWork(std::function<bool()> abandoned);
  ~AbandonableWork();
  AbandonableWork(const AbandonableWork&) = delete;
  AbandonableWork& operator=(const AbandonableWork&) = delete;

 private:
  friend void StopIfAbandoned();

  std::function<bool()> abandoned_;
  AbandonableWork* outer_;
  unsigned steps_ = 0;
};

// May throw Abandoned. It asks once in a few thousand calls, so inner loops can afford it.
void StopIfAbandoned();

}  // namespace ugtune
