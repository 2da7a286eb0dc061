target_sources(adapter PRIVATE
  directory.c
)
