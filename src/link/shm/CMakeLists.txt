target_sources(adapter PRIVATE
  bulk_copy.c
  consumer.c
  kernel_copy.c
  lane.c
  poll.c
  producer.c
  shm.c
)
