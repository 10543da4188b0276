#pragma once

#include <string>
#include <string_view>

namespace ugtune {

// A shared object, loaded from bytes in memory. It holds no descriptor.
class SharedObject {
 public:
  explicit SharedObject(std::string_view bytes);
  ~SharedObject();
  SharedObject(const SharedObject&) = delete;
  SharedObject& operator=(const SharedObject&) = delete;

  void* handle() const { return handle_; }

  using Entry = void (*)(void* const* arguments);
  Entry Find(const std::string& name) const;

 private:
  void* handle_ = nullptr;
};

// The file from which `symbol` was loaded.
std::string FileOf(const void* symbol);

// Keeps that file loaded for good, as code that threads are running must be.
void KeepLoaded(const void* symbol);

// Throws if `library` lacks it.
void* RequireSymbol(void* library, const char* name);

}  // namespace ugtune

// Declares a member that points to the function `name` of the library in the member `library`.
// The name is expanded first, since cuda.h renames many calls to their current versions by macro.
#define UG_STRINGIZE(name) #name
// NOLINTBEGIN(bugprone-macro-parentheses): it declares the name.
#define UG_IMPORT(name)    \
  decltype(&::name) name = \
      reinterpret_cast<decltype(&::name)>(RequireSymbol(library, UG_STRINGIZE(name)))
// NOLINTEND(bugprone-macro-parentheses)
