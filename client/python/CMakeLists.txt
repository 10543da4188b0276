find_package(Python3 3.11 QUIET COMPONENTS Interpreter Development.Module)
if(NOT Python3_FOUND)
  message(WARNING "No Python (3.11 or later) with its headers: building without the ug_tune package")
  return()
endif()

# build/python is the package as the wheel has it, made of links.
set(PACKAGE ${PROJECT_BINARY_DIR}/python/ug_tune)
file(MAKE_DIRECTORY ${PACKAGE})
file(GLOB SOURCES CONFIGURE_DEPENDS ug_tune/*.py ug_tune/*.pyi ug_tune/py.typed ug_tune/torch_backend)
foreach(path ${SOURCES} ${PROJECT_BINARY_DIR}/bin ${PROJECT_BINARY_DIR}/lib)
  cmake_path(GET path FILENAME name)
  file(CREATE_LINK ${path} ${PACKAGE}/${name} SYMBOLIC)
endforeach()
# PyTorch finds the back end by this entry point, which a wheel gets from pyproject.toml.
set(METADATA ${PROJECT_BINARY_DIR}/python/ug_tune-${PROJECT_VERSION}.dist-info)
file(WRITE ${METADATA}/METADATA "Metadata-Version: 2.1\nName: ug-tune\nVersion: ${PROJECT_VERSION}\n")
file(WRITE ${METADATA}/entry_points.txt
  "[torch_dynamo_backends]\nug_tune = ug_tune.torch_backend:compile_module\n")

Python3_add_library(ug_python MODULE native.cc)
target_link_libraries(ug_python PRIVATE ug_tune)
# The library lies inside the package, or in a bundle, beside it.
set_target_properties(ug_python PROPERTIES
  OUTPUT_NAME _native.abi3 LIBRARY_OUTPUT_DIRECTORY ${PACKAGE} INSTALL_RPATH "$ORIGIN/lib;$ORIGIN/../lib")
