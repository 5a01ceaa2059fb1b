// Failures, and how all ranks come to know one.

#include "driver.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void fail(failure *outcome, const char *format, ...) {
  if (has_failed(outcome)) {
    return;
  }
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(outcome->text, sizeof outcome->text, format, arguments);
  va_end(arguments);
}

void note(failure *outcome, gabion_status status) {
  if (status != GABION_OK) {
    fail(outcome, "%s", gabion_last_error());
  }
}

bool agree(const driver_file *self, failure *outcome) {
  if (self->rank_count > 1) {
    int first = has_failed(outcome) ? self->rank : INT_MAX;
    MPI_Allreduce(MPI_IN_PLACE, &first, 1, MPI_INT, MPI_MIN, self->comm);
    if (first != INT_MAX) {
      failure theirs = *outcome;
      MPI_Bcast(theirs.text, sizeof theirs.text, MPI_CHAR, first, self->comm);
      fail(outcome, "rank %d: %s", first, theirs.text);
    }
  }
  return !has_failed(outcome);
}

herr_t report(const failure *outcome, hid_t kind) {
  if (!has_failed(outcome)) {
    return 0;
  }
  H5Epush2(H5E_DEFAULT, "gabion", "driver", 0, H5E_ERR_CLS, H5E_VFL, kind, "%s", outcome->text);
  return -1;
}

bool reserve(void *memory, size_t *capacity, size_t bytes, failure *outcome) {
  if (bytes <= *capacity) {
    return true;
  }
  size_t grown_bytes = bytes > 2 * *capacity ? bytes : 2 * *capacity;
  void *pointer;
  memcpy(&pointer, memory, sizeof pointer);
  pointer = realloc(pointer, grown_bytes);
  if (pointer == NULL) {
    fail(outcome, "no memory for %zu bytes", grown_bytes);
    return false;
  }
  memcpy(memory, &pointer, sizeof pointer);
  *capacity = grown_bytes;
  return true;
}
