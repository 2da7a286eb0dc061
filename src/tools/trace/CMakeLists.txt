target_sources(adapter PRIVATE
  record.c
  recorder.c
  requests.c
  spool.c
  timeline.c
  trace.c
)
