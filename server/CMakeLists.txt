add_library(ug_server
  build.cc build_handlers.cc cache_handlers.cc cache_text.cc ceilings.cc cut_graph.cc daemon.cc gradient_handler.cc file_store.cc
  graph_builds.cc graph_results.cc graph_schedule.cc graph_search.cc job_queue.cc machine.cc metrics.cc migration.cc
  quiet_lock.cc search_job.cc spelling.cc tune_handlers.cc worker_measurer.cc)
ug_expose(ug_server .)
target_link_libraries(ug_server
  PUBLIC ug_search ug_ir ug_db ug_worker spdlog::spdlog Threads::Threads
  PRIVATE ug_runtime nlohmann_json::nlohmann_json prometheus-cpp::pull)

add_executable(ug-tuned accept.cc access.cc inherited_state.cc main.cc service.cc settings.cc)
target_link_libraries(ug-tuned PRIVATE ug_server ug_grpc gRPC::grpc++_reflection absl::status CLI11::CLI11)
