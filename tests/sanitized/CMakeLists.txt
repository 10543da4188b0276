# The programs that scripts/sanitize runs. Only the parts that have threads, sockets or loaded code
# are compiled again. The rest is linked as it is, which saves most of the time.

# The linters see each file once, in the ordinary build.
set(CMAKE_EXPORT_COMPILE_COMMANDS OFF)
# Optimizing would take longer than the tests do.
add_compile_options(-O0 -g1 -w -include ${CMAKE_CURRENT_SOURCE_DIR}/same_layouts.h)

# build/KIND/bin/NAME. Its copies of the parts' objects are linked in place of their libraries'.
function(add_sanitized kind name)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "" "SOURCES;PARTS;LINK")
  add_executable(${name}-${kind} EXCLUDE_FROM_ALL ${arg_SOURCES})
  set_target_properties(${name}-${kind} PROPERTIES
    OUTPUT_NAME ${name} RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${kind}/bin LINKER_LANGUAGE CXX)
  target_compile_options(${name}-${kind} PRIVATE -fsanitize=${kind})
  target_link_options(${name}-${kind} PRIVATE -fsanitize=${kind})
  target_link_libraries(${name}-${kind} PRIVATE ${arg_LINK})
  foreach(part ${arg_PARTS})
    set(copy ${part}-objects-${kind})
    if(NOT TARGET ${copy})
      get_target_property(sources ${part} SOURCES)
      get_target_property(folder ${part} SOURCE_DIR)
      get_target_property(libraries ${part} LINK_LIBRARIES)
      list(TRANSFORM sources PREPEND ${folder}/ REGEX "^[^/]")
      add_library(${copy} OBJECT EXCLUDE_FROM_ALL ${sources})
      target_include_directories(${copy} PRIVATE $<TARGET_PROPERTY:${part},INCLUDE_DIRECTORIES>)
      target_compile_options(${copy} PRIVATE -fsanitize=${kind})
      target_link_libraries(${copy} PUBLIC ${libraries})
    endif()
    target_link_libraries(${name}-${kind} PRIVATE ${copy})
  endforeach()
endfunction()

foreach(kind address thread)
  add_sanitized(${kind} ug-tuned PARTS ug-tuned ug_server ug_search ug_db ug_base)
endforeach()

file(GLOB runtime_tests CONFIGURE_DEPENDS ../device/runtime/*.cc)
# The tests' own helpers come from ug-tests.
set(support $<FILTER:$<TARGET_OBJECTS:ug-tests>,INCLUDE,ug-tests.dir/.*support>)
add_sanitized(address ug-runtime-tests SOURCES ${runtime_tests} ${support} PARTS ug_runtime ug_base
              LINK ug_server ug_device GTest::gmock GTest::gtest_main)
target_compile_definitions(ug-runtime-tests-address PRIVATE UG_TUNE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
# Those helpers link the emulator, which defines ThreadSanitizer's hooks for itself.
add_sanitized(thread ug-runtime-tests SOURCES ../device/runtime/team_test.cc PARTS ug_runtime ug_base
              LINK GTest::gmock GTest::gtest_main)
