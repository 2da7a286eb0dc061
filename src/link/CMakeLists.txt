target_sources(adapter PRIVATE
  shm/bulk_copy.c
  shm/consumer.c
  shm/kernel_copy.c
  shm/lane.c
  shm/poll.c
  shm/producer.c
  shm/shm.c
)
