#pragma once

#include <fmt/format.h>

#include <string>
#include <vector>

#include "base/sha256.h"
#include "ugtune/v1/kernel.pb.h"

namespace ugtune {

// A key forgets the order of the parameters and how their elements are grouped into dimensions, so
// `x - y` and `y - x` share one. `positions` is as in Program. Saved PyTorch programs name their
// operators by this hash, so what goes into it must stay as it is.
inline v1::Signature Fingerprinted(v1::Signature signature, const std::string& key,
                                   const std::vector<int>& positions) {
  std::string text =
      fmt::format("{} {} {}", key, fmt::join(positions, ","), signature.open_ended());
  for (const v1::Parameter& parameter : signature.parameters()) {
    text += fmt::format("\n{} [{}] {} {} {}", static_cast<int>(parameter.dtype()),
                        fmt::join(parameter.shape(), ","), parameter.scalar(), parameter.input(),
                        parameter.output());
    for (const v1::Formula& length : parameter.lengths())
      text += " " + Sha256(length.SerializeAsString());
  }
  for (const v1::Size& size : signature.sizes())
    text += fmt::format("\n{} to {}", size.range().least(), size.range().most());
  signature.set_fingerprint(Sha256(text));
  return signature;
}

}  // namespace ugtune
