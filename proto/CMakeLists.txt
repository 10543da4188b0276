add_library(ug_proto ugtune/v1/kernel.proto ugtune/v1/artifact.proto ugtune/v1/tuner.proto ugtune/v1/saved.proto)
protobuf_generate(TARGET ug_proto LANGUAGE cpp)
target_include_directories(ug_proto SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(ug_proto PUBLIC protobuf::libprotobuf)
# Each generated file uses the same private names.
set_target_properties(ug_proto PROPERTIES UNITY_BUILD OFF)

# Apart from the messages, so that workers start without loading gRPC.
add_library(ug_grpc ugtune/v1/tuner.proto)
protobuf_generate(TARGET ug_grpc LANGUAGE grpc GENERATE_EXTENSIONS .grpc.pb.h .grpc.pb.cc
                  PLUGIN "protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>")
target_link_libraries(ug_grpc PUBLIC ug_proto gRPC::grpc++)
