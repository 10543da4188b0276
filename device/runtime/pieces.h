#pragma once

#include <memory>

#include "device/runtime/launcher.h"
#include "device/runtime/sizes.h"

// Artifacts that have other code for each part of their run-time sizes' ranges.
namespace ugtune {

using Pieces = google::protobuf::RepeatedPtrField<v1::Artifact::Piece>;

// The position of the first whose ranges hold the sizes. Refuses them if none does.
int PieceHolding(const Pieces& pieces, SizeValues sizes);

// Each loads every piece now, so that no call has to.
std::unique_ptr<Module> LoadPieces(Device& device, const v1::Artifact& artifact);
std::unique_ptr<Launcher> LoadPieces(const v1::Artifact& artifact);

}  // namespace ugtune
