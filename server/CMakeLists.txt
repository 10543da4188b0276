add_library(ug_server build_handlers.cc ceilings.cc machine.cc migration.cc tune_handlers.cc worker_measurer.cc)
target_link_libraries(ug_server PUBLIC ug_search ug_db ug_worker spdlog::spdlog Threads::Threads)
add_dependencies(ug_server ug-tune-worker)

add_executable(ug-tuned main.cc service.cc)
target_link_libraries(ug-tuned PRIVATE ug_server ug_grpc gRPC::grpc++_reflection CLI11::CLI11)
