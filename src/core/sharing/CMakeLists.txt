target_sources(adapter PRIVATE
  adoption.c
  adoption_rules.c
  files.c
  fork.c
  pieces.c
  reach.c
)
