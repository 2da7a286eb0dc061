target_sources(adapter PRIVATE
  driver.c
  models.c
  notifier.c
  work_queue.c
  native/native.c
)
