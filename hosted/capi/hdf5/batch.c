// Collects runs, so that Gabion gets many in one call and can merge adjacent ones.

#include "spans.h"

void begin_batch(batch *own, gabion_file *file, bool is_write) {
  own->file = file;
  own->is_write = is_write;
  own->count = 0;
}

void add_to_batch(batch *own, haddr_t address, char *data, size_t bytes, failure *outcome) {
  if (own->is_write) {
    own->writes[own->count++] = (gabion_write_range){address, data, bytes};
  } else {
    own->reads[own->count++] = (gabion_read_range){address, data, bytes};
  }
  if (own->count == BATCH_COUNT) {
    submit_batch(own, outcome);
  }
}

void submit_batch(batch *own, failure *outcome) {
  if (own->count > 0 && !has_failed(outcome)) {
    note(outcome, own->is_write ? gabion_file_write_vectored(own->file, own->writes, own->count)
                                : gabion_file_read_vectored(own->file, own->reads, own->count));
  }
  own->count = 0;
}
