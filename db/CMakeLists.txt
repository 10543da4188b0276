add_library(ug_db cache.cc schema.cc sqlite.cc upkeep.cc)
target_link_libraries(ug_db PUBLIC ug_base ug_proto PRIVATE SQLite::SQLite3 nlohmann_json::nlohmann_json)
