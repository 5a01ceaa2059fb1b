// Flushes a file and sets its length. Both fail on all ranks or on none.

#include "driver.h"

herr_t driver_flush(H5FD_t *file, hid_t dxpl, bool is_closing) {
  driver_file *self = (driver_file *)file;
  failure outcome = self->deferred;
  if (agree(self, &outcome) && self->settings.syncs && self->is_writable && !is_closing) {
    note(&outcome, gabion_file_sync(self->file));
    agree(self, &outcome);
  }
  return report(&outcome, H5E_CANTFLUSH);
}

herr_t driver_truncate(H5FD_t *file, hid_t dxpl, bool is_closing) {
  driver_file *self = (driver_file *)file;
  failure outcome = self->deferred;
  // No rank may still be writing, or write again before the length is set.
  if (agree(self, &outcome)) {
    // `eof` knows only of this rank's writes.
    if (self->rank == 0 && (self->rank_count > 1 || self->eoa != self->eof)) {
      note(&outcome, gabion_file_set_size(self->file, self->eoa));
    }
    if (agree(self, &outcome)) {
      self->eof = self->eoa;
    }
  }
  return report(&outcome, H5E_WRITEERROR);
}
