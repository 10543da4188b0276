#include "device/runtime/library.h"

#include <dlfcn.h>
#include <sys/mman.h>

#include <cerrno>
#include <cstring>

#include "base/error.h"
#include "base/files.h"

namespace ugtune {

SharedObject::SharedObject(std::string_view bytes) : file_(memfd_create("kernel", MFD_CLOEXEC)) {
  if (file_.get() < 0) Broken("cannot create a file in memory: {}", std::strerror(errno));
  const std::string path = fmt::format("/proc/self/fd/{}", file_.get());
  WriteFile(path, bytes);
  handle_ = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle_ == nullptr) Broken("cannot load the compiled kernel: {}", dlerror());
  // OpenMP's threads outlive the kernel that started them, so its runtime must stay loaded.
  if (const void* runtime = dlsym(handle_, "omp_get_max_threads"))
    dlopen(FileOf(runtime).c_str(), RTLD_NOW | RTLD_NODELETE);
}

SharedObject::~SharedObject() { dlclose(handle_); }

SharedObject::Entry SharedObject::Find(const std::string& name) const {
  return reinterpret_cast<Entry>(RequireSymbol(handle_, name.c_str()));
}

std::string FileOf(const void* symbol) {
  Dl_info info{};
  return dladdr(symbol, &info) != 0 ? info.dli_fname : "";
}

void* RequireSymbol(void* library, const char* name) {
  void* symbol = dlsym(library, name);
  if (symbol == nullptr) Fail(ErrorCode::kMissingTool, "{}", dlerror());
  return symbol;
}

}  // namespace ugtune
