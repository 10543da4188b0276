add_library(ug_client connection.cc local_daemon.cc npy.cc shared_budget.cc)
target_link_libraries(ug_client PUBLIC ug_base ug_proto PRIVATE ug_grpc)

add_executable(ug-tune cache_commands.cc daemon_commands.cc kernel_commands.cc main.cc report.cc requests.cc run_command.cc tune_commands.cc)
target_link_libraries(ug-tune PRIVATE ug_client ug_device Boost::headers CLI11::CLI11 nlohmann_json::nlohmann_json)
