set(MESSAGES ugtune/v1/kernel.proto ugtune/v1/artifact.proto ugtune/v1/tuner.proto ugtune/v1/saved.proto)
add_library(ug_proto ${MESSAGES})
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

# The same classes, for libug_tune. Protobuf aborts if a process registers a file or a message twice,
# as one with its own stubs would, so these are registered in another package. The macro puts them
# back in our namespace. As objects, they are linked in place of ug_proto's, so every
# .proto file that the library uses must be among them.
add_library(ug_private_proto OBJECT)
foreach(file ${MESSAGES} ../device/worker/worker.proto)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  file(READ ${file} text)
  string(REGEX REPLACE "(package |import \")ugtune" "\\1libugtune" text "${text}")
  cmake_path(GET file FILENAME name)
  set(copy ${CMAKE_CURRENT_BINARY_DIR}/libugtune/v1/${name})
  file(CONFIGURE OUTPUT ${copy} CONTENT "@text@" @ONLY)
  list(APPEND COPIES ${copy})
  string(REGEX REPLACE "proto$" "pb.cc" source ${copy})
  list(APPEND COPIES_SOURCES ${source})
endforeach()
add_custom_command(OUTPUT ${COPIES_SOURCES} DEPENDS ${COPIES} VERBATIM
                   COMMAND protobuf::protoc -I ${CMAKE_CURRENT_BINARY_DIR} --cpp_out . ${COPIES})
target_sources(ug_private_proto PRIVATE ${COPIES_SOURCES})
target_include_directories(ug_private_proto SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_compile_definitions(ug_private_proto PRIVATE libugtune=ugtune)
target_link_libraries(ug_private_proto PRIVATE protobuf::libprotobuf)
set_target_properties(ug_private_proto PROPERTIES UNITY_BUILD OFF)
