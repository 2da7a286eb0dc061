target_sources(adapter PRIVATE
  address.c
  arena.c
  connection.c
  connection_set.c
  counters.c
  directory.c
  groups.c
  host.c
  member.c
  message.c
  peer.c
  port_space.c
  roster.c
  table.c
  wake.c
)
