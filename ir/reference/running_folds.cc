// Scans. A row is folded once, into a carry for each block; then any block costs only its own
// terms.
#include <algorithm>
#include <utility>

#include "base/util.h"
#include "ir/reference/reference.h"

namespace ugtune {
namespace {

// What a lone element costs, in terms.
constexpr int64_t kScanBlock = 128;
constexpr int64_t kScanBlocksInAPiece = 64;

}  // namespace

const std::vector<BoundedFold>& Reference::Carries(const Terms& row) {
  const Expr scan = row.node;
  const int64_t flat = FlatPoint(scan, row.point);
  if (const auto* known = Recall(&Reference::carries_, scan, flat)) return *known;
  std::vector<BoundedFold> carries(CeilDiv(row.extents[0], kScanBlock), FoldHere(row, 0, 0));
  InPieces(Count(carries) - 1, kScanBlocksInAPiece,
           [&](Reference& reference, int64_t first, int64_t length) {
             for (int64_t i = first; i < first + length; ++i)
               carries[i + 1] = reference.FoldHere(row, i * kScanBlock, (i + 1) * kScanBlock);
           });
  for (size_t i = 2; i < carries.size(); ++i) carries[i].Merge(carries[i - 1]);
  return carries_[scan][flat] = std::move(carries);
}

Bounded Reference::RunningFold(Expr scan, std::vector<int64_t> point) {
  int64_t& place = point[IndexOf(scan->vars, scan->args[1]->var())];
  const int64_t within = place % kScanBlock;
  const int64_t first = place -= within;
  const int64_t flat = FlatPoint(scan, point);
  if (const Column* known = Recall(&Reference::scanned_blocks_, scan, flat))
    return (*known)[within];

  place = 0;
  const Terms row = TermsAt(scan, point);
  BoundedFold fold = first == 0 ? FoldHere(row, 0, 0) : Carries(row)[first / kScanBlock];
  Column block(std::min(kScanBlock, row.extents[0] - first));
  Batch batch = BatchOf(row, first, Count(block));
  const Column& terms = Values(scan->args[0], batch);
  for (size_t i = 0; i < block.size(); ++i) {
    fold.Add(Row(terms, i));
    block[i] = fold.Result();
  }
  work_ += 2 * Count(block);
  return (scanned_blocks_[scan][flat] = std::move(block))[within];
}

}  // namespace ugtune
