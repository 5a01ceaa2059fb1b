// Assertions that name their line, and end the process.

#ifndef CHECK_H
#define CHECK_H

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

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

// For calls of gabion.h.
#define OK(call) CHECK((call) == GABION_OK)
#define FAILS(call, status, cause) CHECK((call) == (status) && strstr(gabion_last_error(), cause))
#define REFUSED(call, cause) FAILS(call, GABION_ERROR_USAGE, cause)

// For calls of HDF5. MUST returns the call's result.
#ifdef H5_VERS_MAJOR
#define MUST(call) must((call), #call, __LINE__)

static inline hid_t must(hid_t result, const char *call, int line) {
  require(result >= 0, call, line);
  return result;
}

static inline herr_t find_cause(unsigned index, const H5E_error2_t *error, void *cause) {
  return strstr(error->desc, cause) != NULL ? -1 : 0;
}

static inline int fails_with(hid_t result, char *cause) {
  return result < 0 && H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, find_cause, cause) < 0;
}
#endif

#endif
