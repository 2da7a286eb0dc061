target_sources(adapter PRIVATE grh.c send_window.c)

add_subdirectory(roce)
add_subdirectory(shm)
