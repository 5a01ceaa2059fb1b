// Assertions that name their line, and end the process.

#ifndef CHECK_H
#define CHECK_H

#include <stdio.h>
#include <stdlib.h>

#define CHECK(claim) require((claim), #claim, __LINE__)

static inline void require(int holds, const char *claim, int line) {
  if (!holds) {
    fprintf(stderr, "line %d: %s\n", line, claim);
#ifdef GABION_H
    fprintf(stderr, "the last error: %s\n", gabion_last_error());
#endif
    _Exit(1);
  }
}

#endif
