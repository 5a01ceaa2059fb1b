// The bytes of a transfer, as lists of spans, and the two ways in which they reach the file.

#ifndef GABION_SPANS_H
#define GABION_SPANS_H

#include "driver.h"

#include <stddef.h>

#pragma GCC visibility push(hidden)

// `count` runs of `bytes` each, at even steps in the file and in memory. They ascend in the file.
typedef struct {
  haddr_t address;
  char *data;
  size_t bytes;
  size_t count;
  size_t file_stride;
  ptrdiff_t memory_stride;
} span;

typedef struct {
  span *items;
  size_t count;
  size_t capacity_bytes;
} spans;

// spans.c
static inline haddr_t span_end(const span *own) {
  return own->address + (own->count - 1) * own->file_stride + own->bytes;
}
void push_span(spans *list, span next, failure *outcome);
// Appends one run, as part of the last span if it fits that.
void push_run(spans *list, haddr_t address, char *data, size_t bytes, failure *outcome);
uint64_t total_bytes(const spans *list);
uint64_t total_run_count(const spans *list);
// Sorts the list by address, unless its spans reach into each other. Says whether it is sorted now.
bool sort_if_apart(spans *list, failure *outcome);
// These two need such a sorted list. This is the first address from `start` on that it covers, or
// HADDR_UNDEF.
haddr_t first_covered(const spans *list, haddr_t start);
// Appends to `out` all of `list` that lies from `start` up to `end`.
void clip(const spans *list, haddr_t start, haddr_t end, spans *out, failure *outcome);
// Copies a span's runs from its memory to `other`, where they lie `stride` apart, or back.
void copy_runs(const span *own, char *other, size_t stride, bool is_outward);

// batch.c. Runs that this rank reads or writes itself, a few hundred in one call.
enum { BATCH_COUNT = 256 };

typedef struct {
  gabion_file *file;
  bool is_write;
  size_t count;
  union {
    gabion_read_range reads[BATCH_COUNT];
    gabion_write_range writes[BATCH_COUNT];
  };
} batch;

void begin_batch(batch *own, gabion_file *file, bool is_write);
void add_to_batch(batch *own, haddr_t address, char *data, size_t bytes, failure *outcome);
void submit_batch(batch *own, failure *outcome);

// window.c. An aggregator's copy of a stretch of the file.
typedef struct {
  char *bytes;
  size_t capacity_bytes;
  // One bit for each byte that some rank reads or writes.
  uint64_t *covered;
  size_t covered_capacity_bytes;
} window;

// Reads or writes the spans of `list_count` lists, which lie close together, with few calls.
void move_through_window(window *own, gabion_file *file, bool is_write, const spans *lists,
                         int list_count, failure *outcome);

// aggregate.c. Collective. Moves all ranks' spans in long requests, if their runs are short. It
// takes those that it has moved out of `list`.
void aggregate(const driver_file *self, bool is_write, spans *list, failure *outcome);

#pragma GCC visibility pop

#endif
