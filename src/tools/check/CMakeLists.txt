target_sources(adapter PRIVATE
  check.c
)
