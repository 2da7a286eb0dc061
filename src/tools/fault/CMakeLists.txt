target_sources(adapter PRIVATE
  fault.c
)
