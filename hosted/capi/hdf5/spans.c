// Lists of spans. A regular selection of a million runs is one span, and so stays small.

#include "spans.h"

#include <stdlib.h>
#include <string.h>

void push_span(spans *list, span next, failure *outcome) {
  if (reserve(&list->items, &list->capacity_bytes, (list->count + 1) * sizeof next, outcome)) {
    list->items[list->count++] = next;
  }
}

// Makes a run part of `last` if it continues that, and says whether it did.
static bool extend(span *last, haddr_t address, const char *data, size_t bytes) {
  size_t file_step = address - last->address;
  ptrdiff_t memory_step = (ptrdiff_t)((uintptr_t)data - (uintptr_t)last->data);
  if (last->count > 1) {
    bool is_next = bytes == last->bytes && file_step == last->count * last->file_stride &&
                   memory_step == (ptrdiff_t)last->count * last->memory_stride;
    last->count += is_next;
    return is_next;
  }
  if (file_step == last->bytes && memory_step == (ptrdiff_t)last->bytes) {
    last->bytes += bytes;
    last->file_stride = last->bytes;
    return true;
  }
  if (bytes == last->bytes && address >= span_end(last)) {
    last->count = 2;
    last->file_stride = file_step;
    last->memory_stride = memory_step;
    return true;
  }
  return false;
}

void push_run(spans *list, haddr_t address, char *data, size_t bytes, failure *outcome) {
  if (list->count == 0 || !extend(&list->items[list->count - 1], address, data, bytes)) {
    push_span(list, (span){address, data, bytes, 1, bytes, 0}, outcome);
  }
}

uint64_t total_bytes(const spans *list) {
  uint64_t bytes = 0;
  for (size_t i = 0; i < list->count; i++) {
    bytes += list->items[i].count * list->items[i].bytes;
  }
  return bytes;
}

uint64_t total_run_count(const spans *list) {
  uint64_t count = 0;
  for (size_t i = 0; i < list->count; i++) {
    count += list->items[i].count;
  }
  return count;
}

static bool is_ascending(const span *items, size_t count) {
  for (size_t i = 1; i < count; i++) {
    if (items[i].address < span_end(&items[i - 1])) {
      return false;
    }
  }
  return true;
}

static int compare_addresses(const void *first, const void *second) {
  haddr_t a = ((const span *)first)->address, b = ((const span *)second)->address;
  return (a > b) - (a < b);
}

bool sort_if_apart(spans *list, failure *outcome) {
  if (is_ascending(list->items, list->count)) {
    return true;
  }
  // Where runs overlap the later one must win, so the list keeps its order until that is ruled out.
  spans sorted = {.count = list->count};
  if (!reserve(&sorted.items, &sorted.capacity_bytes, list->count * sizeof(span), outcome)) {
    return false;
  }
  memcpy(sorted.items, list->items, list->count * sizeof(span));
  qsort(sorted.items, sorted.count, sizeof(span), compare_addresses);
  if (!is_ascending(sorted.items, sorted.count)) {
    free(sorted.items);
    return false;
  }
  free(list->items);
  *list = sorted;
  return true;
}

// The index of the first span that ends after `address`.
static size_t first_span_after(const spans *list, haddr_t address) {
  size_t low = 0, high = list->count;
  while (low < high) {
    size_t middle = low + (high - low) / 2;
    if (span_end(&list->items[middle]) <= address) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

// The number of a span's runs that end at or before `address`.
static size_t count_ending_by(const span *own, haddr_t address) {
  if (address < own->address + own->bytes) {
    return 0;
  }
  size_t count = (address - own->address - own->bytes) / own->file_stride + 1;
  return count < own->count ? count : own->count;
}

// The runs of a span from index `first` on, `count` of them.
static span runs_of(const span *own, size_t first, size_t count) {
  span part = *own;
  part.address += first * own->file_stride;
  part.data += (ptrdiff_t)first * own->memory_stride;
  part.count = count;
  return part;
}

haddr_t first_covered(const spans *list, haddr_t start) {
  size_t index = first_span_after(list, start);
  if (index == list->count) {
    return HADDR_UNDEF;
  }
  const span *own = &list->items[index];
  haddr_t address = runs_of(own, count_ending_by(own, start), 1).address;
  return address > start ? address : start;
}

// Appends the part of a single `run` that lies from `start` up to `end`, if there is any.
static void clip_run(span run, haddr_t start, haddr_t end, spans *out, failure *outcome) {
  haddr_t from = run.address > start ? run.address : start;
  haddr_t to = span_end(&run) < end ? span_end(&run) : end;
  if (from < to) {
    push_span(out, (span){from, run.data + (from - run.address), to - from, 1, to - from, 0},
              outcome);
  }
}

void clip(const spans *list, haddr_t start, haddr_t end, spans *out, failure *outcome) {
  for (size_t i = first_span_after(list, start); i < list->count; i++) {
    const span *own = &list->items[i];
    if (own->address >= end) {
      return;
    }
    size_t next = count_ending_by(own, start), whole_end = count_ending_by(own, end);
    if (runs_of(own, next, 1).address < start) {
      clip_run(runs_of(own, next++, 1), start, end, out, outcome);
    }
    if (next < whole_end) {
      push_span(out, runs_of(own, next, whole_end - next), outcome);
      next = whole_end;
    }
    if (next < own->count) {
      clip_run(runs_of(own, next, 1), start, end, out, outcome);
    }
  }
}

void copy_runs(const span *own, char *other, size_t stride, bool is_outward) {
  char *to = is_outward ? other : own->data;
  const char *from = is_outward ? own->data : other;
  ptrdiff_t to_stride = is_outward ? (ptrdiff_t)stride : own->memory_stride;
  ptrdiff_t from_stride = is_outward ? own->memory_stride : (ptrdiff_t)stride;
  ptrdiff_t bytes = (ptrdiff_t)own->bytes, count = (ptrdiff_t)own->count;
  if (to_stride == bytes && from_stride == bytes) {
    memcpy(to, from, count * bytes);
    return;
  }
  for (ptrdiff_t i = 0; i < count; i++) {
    memcpy(to + i * to_stride, from + i * from_stride, bytes);
  }
}
