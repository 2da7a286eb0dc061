target_sources(adapter PRIVATE phrase.c tools.c)

add_subdirectory(chaos)
add_subdirectory(check)
add_subdirectory(fault)
add_subdirectory(trace)
