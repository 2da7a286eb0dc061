add_executable(anyverbs
  comparison.c
  doctor.c
  environment.c
  libraries.c
  main.c
  options.c
  probe.c
  run.c
  supervisor.c
)
set_target_properties(anyverbs PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
target_compile_definitions(anyverbs PRIVATE ANYVERBS_PRIVATE_LIBDIR="${ANYVERBS_PRIVATE_LIBDIR}")
target_link_libraries(anyverbs PRIVATE adapter ${CMAKE_DL_LIBS})

install(TARGETS anyverbs RUNTIME DESTINATION bin)
