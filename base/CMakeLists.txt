ug_part(ug_base . fmt::fmt PRIVATE Boost::headers OpenSSL::Crypto Threads::Threads)
