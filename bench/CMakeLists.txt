add_executable(limits limits.c)
target_include_directories(limits PRIVATE ${PROJECT_SOURCE_DIR}/src)

add_executable(idle idle.c)
target_link_libraries(idle PRIVATE ${SYSTEM_IBVERBS})

add_executable(connections connections.c)
target_link_libraries(connections PRIVATE ${SYSTEM_RDMACM} ${SYSTEM_IBVERBS})
target_include_directories(connections PRIVATE ${PROJECT_SOURCE_DIR}/src)
