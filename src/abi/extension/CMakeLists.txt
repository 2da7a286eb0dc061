# include/anyverbs.h. Its functions are in libibverbs, beside the adapter; programs reach them
# through a link library, which is on the loader's path and is not preloaded.

target_sources(ibverbs PRIVATE ${CMAKE_CURRENT_SOURCE_DIR}/operations.c)
target_include_directories(ibverbs PRIVATE ${PROJECT_SOURCE_DIR}/include)

add_library(extension SHARED link_library.c)
set_target_properties(extension PROPERTIES
  OUTPUT_NAME anyverbs SOVERSION 0 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
target_include_directories(extension
  PUBLIC ${PROJECT_SOURCE_DIR}/include PRIVATE ${PROJECT_SOURCE_DIR}/src)
use_version_script(extension ${CMAKE_CURRENT_SOURCE_DIR}/libanyverbs.map)
configure_file(anyverbs.pc.in anyverbs.pc @ONLY)

install(TARGETS extension LIBRARY DESTINATION lib)
install(FILES ${PROJECT_SOURCE_DIR}/include/anyverbs.h DESTINATION include)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/anyverbs.pc DESTINATION lib/pkgconfig)
