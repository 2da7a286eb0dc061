target_sources(adapter PRIVATE
  hooks.c
  id_pool.c
  kept.c
  lock.c
  log.c
  mappings.c
  settings.c
  shared_memory.c
  shortage.c
  timer.c
)
