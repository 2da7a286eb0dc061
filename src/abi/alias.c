/* An alias library is empty: it has a soname, and depends on the library that it stands for. */

_Static_assert(1, "ISO C forbids an empty file");
