/* The files that --trace, --pcap and --junit overwrite. */
#pragma once

/* Refuses a name that the user cannot have meant. Returns 0, or -EINVAL after saying why. */
int output_file_vet(const char *option, const char *path);
