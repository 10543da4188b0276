# Run at a wheel's install step: copies in the libraries that its programs need, with their licences.
# The C and C++ runtimes stay the host's, since Python and the GPU's driver share them.
set(package "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}")
file(GLOB programs "${package}/bin/*")
file(GET_RUNTIME_DEPENDENCIES EXECUTABLES ${programs} RESOLVED_DEPENDENCIES_VAR libraries
     PRE_EXCLUDE_REGEXES "^ld-" "^lib(c|m|dl|rt|pthread|resolv|gcc_s|stdc..)[.]so")
file(MAKE_DIRECTORY "${package}/licenses")
foreach(library ${libraries})
  get_filename_component(name "${library}" NAME)
  file(COPY_FILE "${library}" "${package}/lib/${name}")
  execute_process(COMMAND dpkg-query --search "*/${name}" OUTPUT_VARIABLE owner ERROR_QUIET)
  string(REGEX MATCH "^[^:]+" owner "${owner}")
  if(EXISTS "/usr/share/doc/${owner}/copyright")
    file(COPY_FILE "/usr/share/doc/${owner}/copyright" "${package}/licenses/${owner}")
  endif()
endforeach()
