# What one process can do to the others of its fabric.

add_library(scribble STATIC scribble.c)
target_link_libraries(scribble PUBLIC test_support)

foreach(topic scribbling)
  add_executable(peers_${topic} ${topic}.c)
  target_link_libraries(peers_${topic} PRIVATE scribble)
endforeach()

add_fabric_test(NAME peers.scribbling COMMAND $<TARGET_FILE:peers_scribbling>)
add_fabric_test(NAME peers.scribbling.wire OPTIONS --wire
  COMMAND $<TARGET_FILE:peers_scribbling> nothing_else*)
