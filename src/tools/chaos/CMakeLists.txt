target_sources(adapter PRIVATE
  chaos.c
)
