ug_part(ug_client rpc ug_base ug_proto PRIVATE ug_grpc ug_message Boost::headers)

# A report is one file, so the program carries its parts.
find_file(CHART_JS chart.min.js PATHS /usr/share/javascript/chart.js REQUIRED)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS cli/report_page.html cli/report_page.js)
file(READ cli/report_page.html PAGE)
file(READ cli/report_page.js SCRIPT)
file(READ ${CHART_JS} CHARTS)
string(REGEX REPLACE "//# sourceMappingURL=[^\n]*" "" CHARTS "${CHARTS}")
file(CONFIGURE OUTPUT report_page_text.h @ONLY CONTENT "constexpr const char* kReportPage = R\"page(@PAGE@<script>@CHARTS@</script>\n)page\";
constexpr const char* kReportScript = R\"page(@SCRIPT@)page\";\n")

ug_part(ug_cli cli ug_client ug_message ug_worker CLI11::CLI11 nlohmann_json::nlohmann_json)
target_include_directories(ug_cli SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
add_executable(ug-tune cli/main.cc)
target_link_libraries(ug-tune PRIVATE ug_cli)

# For people's own programs. It needs none of our dependencies' headers.
add_library(ug_library OBJECT library/bound_arguments.cc library/c_function.cc library/c_request.cc
            library/client.cc library/emulator_launcher.cc library/layouts.cc library/loaded_kernel.cc library/stride_formulas.cc)
ug_expose(ug_library library)
target_include_directories(ug_library PUBLIC include)
target_link_libraries(ug_library PUBLIC ug_client ug_runtime ug_message ug_worker)
add_library(ug_tune SHARED)
target_include_directories(ug_tune PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_compile_features(ug_tune INTERFACE cxx_std_17)
target_link_libraries(ug_tune PRIVATE ug_library ug_private_proto)
# Protobuf and gRPC keep pointers into it, so it is never unloaded.
target_link_options(ug_tune PRIVATE -Wl,-z,nodelete -Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/library/exports.map)
set_target_properties(ug_tune PROPERTIES SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

add_subdirectory(python)
