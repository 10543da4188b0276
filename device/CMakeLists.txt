# The shim is compiled with each emulated kernel, so the program carries its text.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS emulator_shim.inc)
file(READ emulator_shim.inc SHIM)
file(CONFIGURE OUTPUT emulator_shim_text.h CONTENT "constexpr const char* kEmulatorShim = R\"shim(@SHIM@)shim\";\n" @ONLY)

# Compiling, loading and running. Clients use this part too.
add_library(ug_device
  access_counter.cc compiler.cc cpu_device.cc device.cc emulator.cc inspector.cc library.cc
  toolkit.cc warp_instructions.cc)
target_include_directories(ug_device SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(ug_device PUBLIC ug_base ug_proto ${CMAKE_DL_LIBS} PRIVATE ug_ir Boost::context)
# Emulated kernels call back into the program that loads them.
target_link_options(ug_device INTERFACE -rdynamic)
if(CUDAToolkit_FOUND)
  # Headers only: the driver, NVRTC and CUPTI are opened at run time.
  find_path(CUPTI_INCLUDE_DIR cupti_activity.h HINTS ${CUDAToolkit_INCLUDE_DIRS} ${CUDAToolkit_LIBRARY_ROOT}/extras/CUPTI/include)
endif()
if(CUDAToolkit_FOUND AND CUDAToolkit_VERSION VERSION_GREATER_EQUAL 12 AND CUPTI_INCLUDE_DIR)
  add_library(ug_cuda_headers INTERFACE)
  target_include_directories(ug_cuda_headers SYSTEM INTERFACE ${CUDAToolkit_INCLUDE_DIRS} ${CUPTI_INCLUDE_DIR})
  target_sources(ug_device PRIVATE cuda_device.cc cuda_driver.cc cuda_launcher.cc cuda_utilities.cc
    cupti_timer.cc nvrtc_compiler.cc)
  target_link_libraries(ug_device PRIVATE ug_cuda_headers)
else()
  message(STATUS "No CUDA toolkit (12 or later): building for the CPU and the emulator only")
  target_sources(ug_device PRIVATE no_cuda.cc)
endif()

add_library(ug_harness harness.cc samples.cc test_case.cc test_inputs.cc)
target_link_libraries(ug_harness PUBLIC ug_device ug_ir Threads::Threads)

add_library(ug_worker worker.cc worker.proto)
protobuf_generate(TARGET ug_worker LANGUAGE cpp IMPORT_DIRS ${PROJECT_SOURCE_DIR}/proto)
target_include_directories(ug_worker SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(ug_worker PUBLIC ug_base ug_proto)
# Keeps the generated file apart, so that the linter can leave it out.
set_target_properties(ug_worker PROPERTIES UNITY_BUILD OFF)

add_executable(ug-tune-worker worker_main.cc)
target_link_libraries(ug-tune-worker PRIVATE ug_harness ug_worker)
