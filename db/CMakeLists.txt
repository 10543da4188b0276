ug_part(ug_db . ug_base ug_proto PRIVATE SQLite::SQLite3 nlohmann_json::nlohmann_json)
