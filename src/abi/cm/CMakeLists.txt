add_preloaded_library(rdmacm librdmacm.so.1
  rsocket.c
  strings.c
  unsupported.c
)
use_version_script(rdmacm ${CMAKE_CURRENT_SOURCE_DIR}/librdmacm.map)
add_alias_library(rdmacm librdmacm.so)
