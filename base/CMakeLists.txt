add_library(ug_base address.cc files.cc parallel.cc process.cc sha256.cc)
target_link_libraries(ug_base PUBLIC fmt::fmt PRIVATE OpenSSL::Crypto Threads::Threads)
