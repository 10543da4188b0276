find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)
include(GoogleTest)

include_directories(${PROJECT_SOURCE_DIR})

# The folders mirror the product's. Each at the top is one unity unit.
add_executable(ug-tests)
set_target_properties(ug-tests PROPERTIES UNITY_BUILD_MODE GROUP)
foreach(folder support ir codegen search device db server client)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cc)
  list(FILTER sources EXCLUDE REGEX "/cute_test")
  if(NOT TARGET ug_cuda_headers)
    list(FILTER sources EXCLUDE REGEX "/device/cuda/")
  endif()
  target_sources(ug-tests PRIVATE ${sources})
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${folder})
endforeach()
target_link_libraries(ug-tests PRIVATE
  ug_server ug_device ug_cli ug_recorded_space ug_grpc ug_library GTest::gmock GTest::gtest_main rapidcheck)
target_compile_definitions(ug-tests PRIVATE UG_TUNE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
# The tests spend their time in compilers, so building them quickly matters more.
target_compile_options(ug-tests PRIVATE -O0)
set_source_files_properties(codegen/passes/math_test.cc PROPERTIES COMPILE_OPTIONS -O2)
add_dependencies(ug-tests ug-tune ug-tuned ug-tune-worker)

if(TARGET ug_cuda_headers)
  # Their undefined symbols, the emulator's among them, come from the program that loads them.
  set(STAND_INS ${CMAKE_CURRENT_BINARY_DIR}/stand_ins)
  function(add_stand_in library source version)
    add_library(stand_in_${library} SHARED stand_ins/${source})
    set_target_properties(stand_in_${library} PROPERTIES
      OUTPUT_NAME ${library} SUFFIX .so.${version} LIBRARY_OUTPUT_DIRECTORY ${STAND_INS} INSTALL_RPATH "$ORIGIN")
    target_include_directories(stand_in_${library} SYSTEM PRIVATE ${PROJECT_BINARY_DIR}/proto)
    target_link_libraries(stand_in_${library} PRIVATE ug_cuda_headers ${ARGN})
    add_dependencies(stand_in_${library} ug_proto)
    add_dependencies(ug-tests stand_in_${library})
  endfunction()
  add_stand_in(cuda driver.cc 1 protobuf::libprotobuf)
  add_stand_in(cupti cupti.cc ${CUDAToolkit_VERSION_MAJOR} stand_in_cuda)
  add_stand_in(nvrtc nvrtc.cc ${CUDAToolkit_VERSION_MAJOR} stand_in_cuda)
  add_stand_in(peer_cupti peer_cupti.cc 0)
  target_compile_definitions(ug-tests PRIVATE UG_TUNE_STAND_INS="${STAND_INS}")
endif()

gtest_discover_tests(ug-tests NO_PRETTY_VALUES DISCOVERY_MODE PRE_TEST
                     PROPERTIES TIMEOUT 900 ENVIRONMENT "RC_PARAMS=seed=1 max_success=400")

add_subdirectory(sanitized)

# A program of its own, so that no other test waits for CuTe's headers to compile.
add_executable(ug-cute-tests codegen/target/cute_test.cc)
target_link_libraries(ug-cute-tests PRIVATE ug_target ug_emulator GTest::gtest_main)
target_compile_options(ug-cute-tests PRIVATE -O0)
if(TARGET ug_cuda_headers AND EXISTS ${PROJECT_BINARY_DIR}/cute)
  target_compile_definitions(ug-cute-tests PRIVATE UG_TUNE_HAS_CUTE)
  # From CUDA 13 on, libcu++ has a folder of its own.
  list(TRANSFORM CUDAToolkit_INCLUDE_DIRS APPEND /cccl OUTPUT_VARIABLE CCCL_INCLUDE_DIRS)
  target_include_directories(ug-cute-tests SYSTEM PRIVATE ${PROJECT_BINARY_DIR}/cute ${CCCL_INCLUDE_DIRS})
  target_link_libraries(ug-cute-tests PRIVATE ug_cuda_headers)
endif()
gtest_discover_tests(ug-cute-tests DISCOVERY_MODE PRE_TEST)

# scripts/test makes this environment.
foreach(part backend backend_forms docs gguf gpu_check gradients graphs guest install package peers ray report rust saving sizes_and_strides torch)
  add_test(NAME Python.${part} COMMAND ${PROJECT_BINARY_DIR}/venv/bin/python -m pytest -q -rs -p no:cacheprovider
           ${CMAKE_CURRENT_SOURCE_DIR}/python/test_${part}.py)
  set_tests_properties(Python.${part} PROPERTIES TIMEOUT 900 COST 100 ENVIRONMENT PYTHONPATH=${PROJECT_BINARY_DIR}/python)
endforeach()
