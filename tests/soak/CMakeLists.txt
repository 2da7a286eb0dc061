add_executable(soak supervisor.c worker.c)
target_link_libraries(soak PRIVATE test_support)

# `make soak` is the long form.
add_fabric_test(NAME soak.short COMMAND $<TARGET_FILE:soak> 50 1)
set_tests_properties(soak.short PROPERTIES RUN_SERIAL ON)
