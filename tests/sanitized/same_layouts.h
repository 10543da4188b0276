#pragma once

// Comes before every sanitized file. Under ThreadSanitizer, protobuf's maps would get more fields
// than they have in the libraries that are linked. The standard library must know of it first.
#include <version>

#undef __SANITIZE_THREAD__
