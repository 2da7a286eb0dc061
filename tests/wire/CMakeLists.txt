# The RoCEv2 link.

add_executable(wire_codec codec.c)
target_compile_definitions(wire_codec PRIVATE CAPTURES="${CMAKE_CURRENT_SOURCE_DIR}/captures")
add_executable(wire_simulation simulation.c simulated.c)
foreach(topic codec simulation)
  target_link_libraries(wire_${topic} PRIVATE adapter test_support)
  add_test(NAME wire.${topic} COMMAND wire_${topic})
  set_tests_properties(wire.${topic} PROPERTIES TIMEOUT 300)
endforeach()

add_fuzzer(packet fuzz_packet.c simulated.c)
add_fuzzer(mad fuzz_mad.c)
