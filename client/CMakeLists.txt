add_library(ug_client connection.cc kernel_file.cc local_daemon.cc npy.cc shared_budget.cc)
target_link_libraries(ug_client PUBLIC ug_base ug_proto PRIVATE ug_grpc Boost::headers nlohmann_json::nlohmann_json)

# A report is one file, so the program carries its parts.
find_file(CHART_JS chart.min.js PATHS /usr/share/javascript/chart.js REQUIRED)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS report_page.html report_page.js)
file(READ report_page.html PAGE)
file(READ report_page.js SCRIPT)
file(READ ${CHART_JS} CHARTS)
string(REGEX REPLACE "//# sourceMappingURL=[^\n]*" "" CHARTS "${CHARTS}")
file(CONFIGURE OUTPUT report_page_text.h @ONLY CONTENT "constexpr const char* kReportPage = R\"page(@PAGE@<script>@CHARTS@</script>\n)page\";
constexpr const char* kReportScript = R\"page(@SCRIPT@)page\";\n")

add_executable(ug-tune
  cache_commands.cc completion.cc daemon_commands.cc kernel_commands.cc main.cc report.cc report_command.cc
  requests.cc run_command.cc tune_commands.cc)
target_include_directories(ug-tune SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(ug-tune PRIVATE ug_client ug_device CLI11::CLI11 nlohmann_json::nlohmann_json)

# For people's own programs. It needs none of our dependencies' headers.
add_library(ug_library OBJECT library/client.cc library/loaded_kernel.cc)
target_include_directories(ug_library PUBLIC include)
target_link_libraries(ug_library PUBLIC ug_client ug_device ug_ir)
add_library(ug_tune SHARED)
target_include_directories(ug_tune PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_compile_features(ug_tune INTERFACE cxx_std_17)
target_link_libraries(ug_tune PRIVATE ug_library)
target_link_options(ug_tune PRIVATE -Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/library/exports.map)
set_target_properties(ug_tune PROPERTIES SOVERSION 0 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

add_subdirectory(python)
