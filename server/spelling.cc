#include "server/spelling.h"

#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

#include "base/sha256.h"
#include "codegen/lower.h"
#include "ir/front_end.h"
#include "server/fingerprint.h"
#include "server/stored_text.h"

namespace ugtune {
namespace {

// About 1 KB each.
constexpr size_t kRecentSpellings = 2048;

}  // namespace

std::string HashOfMessage(const v1::Kernel& message) {
  std::string bytes;
  {
    google::protobuf::io::StringOutputStream stream(&bytes);
    google::protobuf::io::CodedOutputStream coded(&stream);
    coded.SetSerializationDeterministic(true);
    message.SerializeToCodedStream(&coded);
  }
  return Sha256(bytes);
}

std::optional<Spelling> Spellings::Find(const std::string& hash) {
  const std::lock_guard lock(mutex_);
  if (auto still_wanted = older_.extract(hash)) recent_.insert(std::move(still_wanted));
  const auto found = recent_.find(hash);
  return found == recent_.end() ? std::nullopt : std::optional(found->second);
}

void Spellings::Remember(const std::string& hash, const Spelling& spelling) {
  std::unordered_map<std::string, Spelling> forgotten;  // Freed after the lock is.
  const std::lock_guard lock(mutex_);
  if (recent_.size() >= kRecentSpellings)
    forgotten = std::exchange(older_, std::exchange(recent_, {}));
  recent_[hash] = spelling;
}

AskedKernel::AskedKernel(Spellings& spellings, const v1::Kernel& message)
    : spellings_(spellings), message_(message), hash_(HashOfMessage(message)) {
  if (std::optional<Spelling> known = spellings.Find(hash_)) {
    spelling_ = std::move(*known);
    return;
  }
  const Program& read = program();
  spelling_ = {read.key, Fingerprinted(SignatureOf(kernel_), read.key, read.positions),
               read.positions};
  spellings.Remember(hash_, spelling_);
}

const Program& AskedKernel::program() {
  if (!program_) {
    kernel_ = ReadKernel(message_);
    program_ = Canonicalize(kernel_);
  }
  return *program_;
}

v1::Result AskedKernel::Answer(CacheEntry entry, bool cached, bool omit_artifact) {
  if (spelling_.canonical_schedule != entry.canonical_schedule) {
    const Program& read = program();
    spelling_.schedule = PrintPieces(read, FromStored(entry, [&] {
                                       return ParsePieces(kernel_, read, entry.canonical_schedule);
                                     }));
    spelling_.canonical_schedule = entry.canonical_schedule;
    spellings_.Remember(hash_, spelling_);
  }
  v1::Result result = std::move(entry.result);
  *result.mutable_signature() = spelling_.signature;
  result.set_schedule(spelling_.schedule);
  result.set_cached(cached);
  if (cached) {
    result.clear_search_s();
    result.clear_ended_by();
    result.mutable_trials()->Clear();
  }
  omit_artifact ? result.clear_artifact()
                : ToCallerOrder(spelling_.positions, *result.mutable_artifact());
  return result;
}

}  // namespace ugtune
