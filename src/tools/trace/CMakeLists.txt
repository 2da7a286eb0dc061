target_sources(adapter PRIVATE
  trace.c
)
