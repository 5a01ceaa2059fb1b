// An aggregator's part in a collective transfer: it meets the file for the spans of all ranks.
//
// Where the spans leave many small gaps, a write first reads the window, and then writes all of it.
// That is safe because all ranks are inside the transfer, and no two windows overlap.

#include "spans.h"

#include <string.h>

enum {
  WORD_BITS = 64,
  // One more request costs about as much as moving this many bytes that nobody needs.
  REQUEST_COST_BYTES = 16 << 10,
};

// The work on one window.
typedef struct {
  window *memory;
  gabion_file *file;
  const spans *lists;
  int list_count;
  haddr_t start;
  size_t bytes;
} stretch;

static void find_extent(stretch *own) {
  haddr_t start = HADDR_UNDEF, end = 0;
  for (const spans *list = own->lists; list < own->lists + own->list_count; list++) {
    if (list->count > 0) {
      haddr_t list_end = span_end(&list->items[list->count - 1]);
      start = list->items[0].address < start ? list->items[0].address : start;
      end = list_end > end ? list_end : end;
    }
  }
  own->start = start;
  own->bytes = start < end ? end - start : 0;
}

static void set_bits(uint64_t *words, size_t start, size_t end) {
  size_t first = start / WORD_BITS, last = (end - 1) / WORD_BITS;
  uint64_t head = UINT64_MAX << start % WORD_BITS;
  uint64_t tail = UINT64_MAX >> (WORD_BITS - 1 - (end - 1) % WORD_BITS);
  if (first == last) {
    words[first] |= head & tail;
    return;
  }
  words[first] |= head;
  memset(words + first + 1, 0xff, (last - first - 1) * sizeof *words);
  words[last] |= tail;
}

static void mark_covered(const stretch *own) {
  for (const spans *list = own->lists; list < own->lists + own->list_count; list++) {
    for (const span *item = list->items; item < list->items + list->count; item++) {
      size_t offset = item->address - own->start;
      for (size_t i = 0; i < item->count; i++, offset += item->file_stride) {
        set_bits(own->memory->covered, offset, offset + item->bytes);
      }
    }
  }
}

// The first offset from `offset` on whose bit is `is_covered`, or the window's length.
static size_t find_next(const stretch *own, size_t offset, bool is_covered) {
  uint64_t flip = is_covered ? 0 : UINT64_MAX;
  while (offset < own->bytes) {
    uint64_t rest = (own->memory->covered[offset / WORD_BITS] ^ flip) >> offset % WORD_BITS;
    if (rest != 0) {
      offset += __builtin_ctzll(rest);
      break;
    }
    offset += WORD_BITS - offset % WORD_BITS;
  }
  return offset < own->bytes ? offset : own->bytes;
}

// Whether the gaps are so many that moving the whole window costs less than going round them.
static bool has_many_gaps(const stretch *own) {
  size_t gap_count = 0;
  for (size_t at = find_next(own, 0, false); at < own->bytes; gap_count++) {
    if (gap_count * REQUEST_COST_BYTES > own->bytes) {
      return true;
    }
    at = find_next(own, find_next(own, at, true), false);
  }
  return false;
}

static void move_covered(const stretch *own, bool is_write, failure *outcome) {
  batch requests;
  begin_batch(&requests, own->file, is_write);
  for (size_t at = 0; at < own->bytes;) {
    size_t end = find_next(own, at, false);
    add_to_batch(&requests, own->start + at, own->memory->bytes + at, end - at, outcome);
    at = find_next(own, end, true);
  }
  submit_batch(&requests, outcome);
}

// Copies all spans into the window, or out of it. Where they overlap, the higher rank wins.
static void copy_spans(const stretch *own, bool is_into_window) {
  for (const spans *list = own->lists; list < own->lists + own->list_count; list++) {
    for (const span *item = list->items; item < list->items + list->count; item++) {
      char *place = own->memory->bytes + (item->address - own->start);
      copy_runs(item, place, item->file_stride, is_into_window);
    }
  }
}

void move_through_window(window *memory, gabion_file *file, bool is_write, const spans *lists,
                         int list_count, failure *outcome) {
  stretch own = {memory, file, lists, list_count};
  find_extent(&own);
  size_t bitmap_bytes = (own.bytes / WORD_BITS + 1) * sizeof(uint64_t);
  if (own.bytes == 0 || !reserve(&memory->bytes, &memory->capacity_bytes, own.bytes, outcome) ||
      !reserve(&memory->covered, &memory->covered_capacity_bytes, bitmap_bytes, outcome)) {
    return;
  }
  memset(memory->covered, 0, bitmap_bytes);
  mark_covered(&own);
  if (has_many_gaps(&own)) {
    note(outcome, gabion_file_read(file, own.start, memory->bytes, own.bytes));
    set_bits(memory->covered, 0, own.bytes);
  } else if (!is_write) {
    move_covered(&own, false, outcome);
  }
  copy_spans(&own, is_write);
  if (is_write) {
    move_covered(&own, true, outcome);
  }
}
