"""Running out of memory at each allocation in turn, in a process that preloads allocators.c."""
