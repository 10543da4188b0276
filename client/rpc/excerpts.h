#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ugtune/v1/tuner.pb.h"

namespace ugtune {

// Cuts a file in the notation into one text for each kernel, so that a request for one need not
// carry, parse and store all the others. Each keeps the file's sizes, and its own line numbers.
class Excerpts {
 public:
  // `outline` is that of `text`.
  Excerpts(std::string text, const v1::ParseResponse& outline);

  // By its position in the outline. The whole text, if the outline does not say where it is.
  std::string Of(int kernel) const;

 private:
  struct Place {
    std::string_view text;
    size_t begin = 0;  // Of its empty lines, in `rest_`.
    size_t end = 0;
  };

  const std::string text_;
  std::string rest_;  // The file with no kernels and no comments.
  std::vector<Place> places_;
};

}  // namespace ugtune
