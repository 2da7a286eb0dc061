target_sources(adapter PRIVATE
  shm/consumer.c
  shm/kernel_copy.c
  shm/lane.c
  shm/poll.c
  shm/producer.c
  shm/shm.c
)
