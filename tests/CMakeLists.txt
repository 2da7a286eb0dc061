add_subdirectory(support)
add_subdirectory(abi)
add_subdirectory(clients)
add_subdirectory(bench)
