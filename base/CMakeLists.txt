ug_part(ug_base . fmt::fmt PRIVATE OpenSSL::Crypto Threads::Threads)
