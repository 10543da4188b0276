#include "device/emulator/access_counter.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/util.h"

namespace ugtune::emu {
namespace {

constexpr int kSectorBytes = 32;
constexpr int kBanks = 32;
constexpr int kBankBytes = 4;

}  // namespace

void AccessCounter::Tally::Add(uint32_t wanted) {
  ++sectors;
  bytes += std::popcount(wanted);
}

void AccessCounter::Add(int warp, const Access& access) {
  // An asynchronous copy is one place with two accesses.
  Site& site = sites_[warp][2 * reinterpret_cast<uintptr_t>(access.site) + (access.shared ? 1 : 0)];
  const size_t visit = site.visits[access.lane]++;
  if (visit == site.requests.size()) site.requests.emplace_back().reserve(site.visits.size());
  site.requests[visit].push_back(access);
}

void AccessCounter::AddRow(uintptr_t address, int bytes) {
  for (const uintptr_t end = address + bytes; address < end;) {
    const uintptr_t inside = std::min(end - address, kSectorBytes - address % kSectorBytes);
    const uint32_t wanted = ((uint64_t{1} << inside) - 1) << address % kSectorBytes;
    requested_.Add(wanted);
    loaded_[address / kSectorBytes] |= wanted;
    address += inside;
  }
}

void AccessCounter::AddTile(int bytes) { passes_ += CeilDiv(bytes, kBanks * kBankBytes); }

void AccessCounter::EndWarp(int warp) {
  for (const auto& [place, site] : sites_[warp]) {
    for (const std::vector<Access>& request : site.requests)
      request[0].shared ? CountBanks(request) : CountSectors(request);
  }
  sites_[warp].clear();
}

void AccessCounter::EndBlock() {
  for (const auto& [sector, wanted] : loaded_) fetched_.Add(wanted);
  loaded_.clear();
}

void AccessCounter::CountSectors(const std::vector<Access>& request) {
  std::vector<std::pair<uintptr_t, uint32_t>> sectors;
  for (const Access& access : request) {
    const uintptr_t sector = access.address / kSectorBytes;
    auto found = std::ranges::find(sectors, sector, &std::pair<uintptr_t, uint32_t>::first);
    if (found == sectors.end()) found = sectors.insert(found, {sector, 0});
    found->second |= ((1U << access.bytes) - 1) << access.address % kSectorBytes;
  }
  for (const auto& [sector, wanted] : sectors) {
    requested_.Add(wanted);
    if (request[0].writes) {
      fetched_.Add(wanted);
    } else {
      loaded_[sector] |= wanted;
    }
  }
}

// Accesses of 8 bytes go by half warps, and those of 16 by quarters. Lanes on one word share it.
void AccessCounter::CountBanks(const std::vector<Access>& request) {
  const int words = std::max(request[0].bytes / kBankBytes, 1);
  for (int part = 0; part < words; ++part) {
    std::vector<uintptr_t> wanted;
    for (const Access& access : request) {
      if (access.lane * words / kBanks == part) AddUnique(wanted, access.address / kBankBytes);
    }
    if (wanted.empty()) continue;
    // Aligned accesses of one width collide in their first word or not at all.
    std::array<int, kBanks> in_bank{};
    for (const uintptr_t word : wanted) ++in_bank[word % kBanks];
    const int passes = std::ranges::max(in_bank);
    passes_ += passes;
    (request[0].writes ? store_conflicts_ : load_conflicts_) += passes - 1;
  }
}

void AccessCounter::AddTo(v1::EmulatorCounts& counts, double scale) const {
  const auto scaled = [&](int64_t count) {
    return std::llround(static_cast<double>(count) * scale);
  };
  counts.set_requested_sectors(counts.requested_sectors() + scaled(requested_.sectors));
  counts.set_requested_sector_bytes_used(counts.requested_sector_bytes_used() +
                                         scaled(requested_.bytes));
  counts.set_fetched_sectors(counts.fetched_sectors() + scaled(fetched_.sectors));
  counts.set_fetched_sector_bytes_used(counts.fetched_sector_bytes_used() + scaled(fetched_.bytes));
  counts.set_shared_passes(counts.shared_passes() + scaled(passes_));
  counts.set_shared_load_conflicts(counts.shared_load_conflicts() + scaled(load_conflicts_));
  counts.set_shared_store_conflicts(counts.shared_store_conflicts() + scaled(store_conflicts_));
}

}  // namespace ugtune::emu
