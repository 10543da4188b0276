#include "device/runtime/pieces.h"

#include <fmt/format.h>

#include <algorithm>
#include <vector>

#include "base/error.h"

namespace ugtune {
namespace {

// What `load` makes of each piece, by their ranges.
template <typename Loaded>
class Dispatch {
 public:
  template <typename Load>
  Dispatch(const v1::Artifact& artifact, const Load& load) {
    for (const v1::Artifact::Piece& piece : artifact.pieces()) {
      *ranges_.Add()->mutable_ranges() = piece.ranges();
      loaded_.push_back(load(piece.artifact()));
    }
  }

  Loaded& For(const Bindings& bindings) const {
    return *loaded_[PieceHolding(ranges_, bindings.sizes)];
  }

 private:
  Pieces ranges_;
  std::vector<std::unique_ptr<Loaded>> loaded_;
};

class PiecewiseModule : public Module {
 public:
  PiecewiseModule(Device& device, const v1::Artifact& artifact)
      : pieces_(artifact, [&](const v1::Artifact& piece) { return device.Load(piece); }) {}

  void Run(const Bindings& bindings) override {
    last_ = &pieces_.For(bindings);
    last_->Run(bindings);
  }
  double Time(const Bindings& bindings) override { return pieces_.For(bindings).Time(bindings); }
  v1::EmulatorCounts counts() const override {
    return last_ == nullptr ? v1::EmulatorCounts() : last_->counts();
  }

 private:
  Dispatch<Module> pieces_;
  Module* last_ = nullptr;
};

class PiecewiseLauncher : public Launcher {
 public:
  explicit PiecewiseLauncher(const v1::Artifact& artifact) : pieces_(artifact, LoadLauncher) {}

  void Launch(Bindings& bindings, void* stream, int gpu) override {
    pieces_.For(bindings).Launch(bindings, stream, gpu);
  }

 private:
  Dispatch<Launcher> pieces_;
};

}  // namespace

int PieceHolding(const Pieces& pieces, SizeValues sizes) {
  const auto holds = [](const v1::SizeRange& range, int64_t size) {
    return range.least() <= size && size <= range.most();
  };
  for (int i = 0; i < pieces.size(); ++i) {
    const auto& ranges = pieces[i].ranges();
    if (std::equal(ranges.begin(), ranges.end(), sizes.begin(), sizes.end(), holds)) return i;
  }
  Refuse("the kernel has no code for the sizes ({})", fmt::join(sizes, ", "));
}

std::unique_ptr<Module> LoadPieces(Device& device, const v1::Artifact& artifact) {
  return std::make_unique<PiecewiseModule>(device, artifact);
}

std::unique_ptr<Launcher> LoadPieces(const v1::Artifact& artifact) {
  return std::make_unique<PiecewiseLauncher>(artifact);
}

}  // namespace ugtune
