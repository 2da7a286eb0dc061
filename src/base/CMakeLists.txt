target_sources(adapter PRIVATE
  heavy_fence.c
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
