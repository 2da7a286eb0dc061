add_executable(soak crew.c datagrams.c edge.c resources.c supervisor.c worker.c)
target_link_libraries(soak PRIVATE scribble)

# `make soak` runs the long forms.
set(kills 50)
set(scribbles 10)
if(ANYVERBS_SANITIZE)
  set(kills 10)
  set(scribbles 3)
endif()
add_fabric_test(NAME soak.kill COMMAND $<TARGET_FILE:soak> kill ${kills} 1)
add_fabric_test(NAME soak.scribble COMMAND $<TARGET_FILE:soak> scribble ${scribbles} 1)
set_tests_properties(soak.kill soak.scribble PROPERTIES RUN_SERIAL ON)
