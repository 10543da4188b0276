#include <cstdint>
#include <span>

#include "base/files.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size);

// Runs every file of the folders given. Fails if there is none.
int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  int inputs = 0;
  for (const char* folder : std::span(argv, argc).subspan(1)) {
    for (const auto& file : std::filesystem::directory_iterator(folder)) {
      const std::string bytes = ugtune::ReadFile(file);
      LLVMFuzzerTestOneInput(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
      ++inputs;
    }
  }
  return inputs > 0 ? 0 : 1;
}
