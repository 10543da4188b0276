# Loading and launching: all that people's own programs need.
ug_part(ug_runtime runtime ug_base ug_proto ${CMAKE_DL_LIBS} $<TARGET_NAME_IF_EXISTS:ug_cuda_headers>)

ug_part(ug_compile compile ug_runtime)
# The shim is compiled with each emulated kernel, so the program carries its text.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS emulator/emulator_shim.inc)
file(READ emulator/emulator_shim.inc SHIM)
file(CONFIGURE OUTPUT emulator_shim_text.h CONTENT "constexpr const char* kEmulatorShim = R\"shim(@SHIM@)shim\";\n" @ONLY)
target_include_directories(ug_compile SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

ug_part(ug_emulator emulator ug_runtime ug_expr PRIVATE Boost::context)
# Emulated kernels call back into the program that loads them.
target_link_options(ug_emulator INTERFACE -rdynamic)

if(TARGET ug_cuda_headers)
  ug_part(ug_cuda cuda ug_compile)
endif()
ug_part(ug_check check ug_runtime ug_reference)
ug_part(ug_device . ug_compile ug_emulator ug_check $<TARGET_NAME_IF_EXISTS:ug_cuda> PRIVATE PkgConfig::cpuinfo)

ug_part(ug_worker worker ug_base ug_proto)
target_sources(ug_worker PRIVATE worker/worker.proto)
protobuf_generate(TARGET ug_worker LANGUAGE cpp IMPORT_DIRS ${PROJECT_SOURCE_DIR}/proto)
target_include_directories(ug_worker SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
# Keeps the generated file apart, so that the linter can leave it out.
set_target_properties(ug_worker PROPERTIES UNITY_BUILD OFF)

add_executable(ug-tune-worker worker_main.cc)
target_link_libraries(ug-tune-worker PRIVATE ug_device ug_worker ug_ir)
