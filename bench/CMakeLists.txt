add_executable(limits limits.c)
target_include_directories(limits PRIVATE ${PROJECT_SOURCE_DIR}/src)

add_executable(idle idle.c)
target_link_libraries(idle PRIVATE ${SYSTEM_IBVERBS})
