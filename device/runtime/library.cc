#include "device/runtime/library.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstring>

#include "base/error.h"
#include "base/files.h"
#include "base/fork.h"
#include "base/process.h"

namespace ugtune {
namespace {

// dlopen takes a name that it knows for the object that it loaded then, and descriptors' numbers
// come again. So the path also spells the file's inode, in steps that lead nowhere.
std::string UniquePathOf(int file) {
  struct stat status{};
  if (fstat(file, &status) != 0)
    Broken("cannot inspect a file in memory: {}", std::strerror(errno));
  std::string path = "/proc/self/fd/";
  for (auto bits = status.st_ino; bits != 0; bits /= 2) path += bits % 2 == 0 ? "/" : "./";
  return path + std::to_string(file);
}

}  // namespace

SharedObject::SharedObject(std::string_view bytes) {
  const Descriptor file(memfd_create("kernel", MFD_CLOEXEC));
  if (file.get() < 0) Broken("cannot create a file in memory: {}", std::strerror(errno));
  const std::string path = UniquePathOf(file.get());
  WriteFile(path, bytes);
  const NoForks loading;
  handle_ = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle_ == nullptr) Broken("cannot load the compiled kernel: {}", dlerror());
}

SharedObject::~SharedObject() {
  const NoForks unloading;
  dlclose(handle_);
}

SharedObject::Entry SharedObject::Find(const std::string& name) const {
  return reinterpret_cast<Entry>(RequireSymbol(handle_, name.c_str()));
}

std::string FileOf(const void* symbol) {
  Dl_info info{};
  return dladdr(symbol, &info) != 0 ? info.dli_fname : "";
}

void KeepLoaded(const void* symbol) {
  dlopen(FileOf(symbol).c_str(), RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
}

void* RequireSymbol(void* library, const char* name) {
  void* symbol = dlsym(library, name);
  if (symbol == nullptr) Fail(ErrorCode::kMissingTool, "{}", dlerror());
  return symbol;
}

}  // namespace ugtune
