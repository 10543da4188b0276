# Lets a target, and whatever links it, include the files of `folder`. No target sees the whole
# tree, so code that includes a part which it does not link fails to compile.
function(ug_expose target folder)
  cmake_path(ABSOLUTE_PATH folder NORMALIZE)
  file(RELATIVE_PATH path ${PROJECT_SOURCE_DIR} ${folder})
  string(REGEX REPLACE "/$" "" link ${PROJECT_BINARY_DIR}/include/${target}/${path})
  cmake_path(GET link PARENT_PATH parent)
  file(MAKE_DIRECTORY ${parent})
  file(CREATE_LINK ${folder} ${link} SYMBOLIC)
  target_include_directories(${target} PUBLIC ${PROJECT_BINARY_DIR}/include/${target})
endfunction()

# A library of the .cc files in `folder`, which is also one unity unit. The remaining arguments are
# what it may use, as for target_link_libraries.
function(ug_part target folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cc)
  list(FILTER sources EXCLUDE REGEX "main\\.cc$")
  if(NOT TARGET ug_cuda_headers)
    list(FILTER sources EXCLUDE REGEX "/device/[a-z]+/(cuda|cupti|nvrtc)_[a-z]+\\.cc$")
  endif()
  add_library(${target} ${sources})
  ug_expose(${target} ${folder})
  target_link_libraries(${target} PUBLIC ${ARGN})
endfunction()
