target_sources(adapter PRIVATE
  log.c
  settings.c
)
