// Two-phase I/O: the ranks trade their short runs, so that each meets the file in long requests.
//
// The range that the ranks touch is cut into one domain for each rank, which is that domain's
// aggregator. A round moves one window of every domain. In it each rank tells the aggregators its
// spans in their windows, and the bytes travel packed, before a write or after a read.

#include "spans.h"

#include <stdlib.h>

enum {
  WINDOW_BYTES = 2 << 20,
  // Runs that are this long on average go straight to the file.
  LONG_RUN_BYTES = 64 << 10,
  SPANS_TAG = 0x6761,
  BYTES_TAG,
};

// What a rank has for one aggregator in a round.
typedef struct {
  uint64_t span_count;
  uint64_t bytes;
  // The next round in which the rank has anything, for any aggregator.
  uint64_t next_round;
} notice;

static const uint64_t NO_ROUND = UINT64_MAX;

// One rank's dealings with all ranks in one role. Each array has an entry for each rank.
typedef struct {
  notice *notices;
  spans *lists;
  // The bytes of all lists but the rank's own, one list after another.
  char *packed;
  size_t packed_capacity_bytes;
} role;

typedef struct {
  const driver_file *self;
  bool is_write;
  const spans *own;
  haddr_t start;
  uint64_t domain_bytes;
  role client, aggregator;
  MPI_Request *requests;
  int request_count;
  window window;
  failure *outcome;
} exchange;

// Collective. Cuts the range that all ranks' spans touch into domains of whole windows.
static void choose_domains(exchange *work) {
  const spans *own = work->own;
  // MPI takes the greatest of both, so the start goes in negated.
  int64_t ends[] = {-INT64_MAX, 0};
  if (own->count > 0) {
    ends[0] = -(int64_t)own->items[0].address;
    ends[1] = (int64_t)span_end(&own->items[own->count - 1]);
  }
  MPI_Allreduce(MPI_IN_PLACE, ends, 2, MPI_INT64_T, MPI_MAX, work->self->comm);
  work->start = (haddr_t)-ends[0] / WINDOW_BYTES * WINDOW_BYTES;
  uint64_t window_count = ((haddr_t)ends[1] - work->start + WINDOW_BYTES - 1) / WINDOW_BYTES;
  uint64_t rank_count = work->self->rank_count;
  work->domain_bytes = (window_count + rank_count - 1) / rank_count * WINDOW_BYTES;
}

// Finds this rank's spans in each window of `round`.
static void plan_round(exchange *work, uint64_t round) {
  uint64_t next_round = NO_ROUND;
  for (int rank = 0; rank < work->self->rank_count; rank++) {
    haddr_t domain = work->start + rank * work->domain_bytes;
    haddr_t start = domain + round * WINDOW_BYTES, end = start + WINDOW_BYTES;
    spans *list = &work->client.lists[rank];
    list->count = 0;
    clip(work->own, start, end, list, work->outcome);
    work->client.notices[rank] = (notice){list->count, total_bytes(list), NO_ROUND};
    haddr_t next = first_covered(work->own, end);
    if (next < domain + work->domain_bytes && (next - domain) / WINDOW_BYTES < next_round) {
      next_round = (next - domain) / WINDOW_BYTES;
    }
  }
  for (int rank = 0; rank < work->self->rank_count; rank++) {
    work->client.notices[rank].next_round = next_round;
  }
}

static void reserve_packed(exchange *work, role *side) {
  size_t bytes = 0;
  for (int rank = 0; rank < work->self->rank_count; rank++) {
    if (rank != work->self->rank) {
      bytes += side->notices[rank].bytes;
    }
  }
  reserve(&side->packed, &side->packed_capacity_bytes, bytes, work->outcome);
}

static void reserve_round(exchange *work) {
  reserve_packed(work, &work->client);
  reserve_packed(work, &work->aggregator);
  for (int rank = 0; rank < work->self->rank_count; rank++) {
    spans *list = &work->aggregator.lists[rank];
    list->count = work->aggregator.notices[rank].span_count;
    reserve(&list->items, &list->capacity_bytes, list->count * sizeof(span), work->outcome);
  }
}

static void post(exchange *work, bool is_send, void *data, size_t bytes, int rank, int tag) {
  if (bytes == 0) {
    return;
  }
  MPI_Request *request = &work->requests[work->request_count++];
  if (is_send) {
    MPI_Isend(data, (int)bytes, MPI_BYTE, rank, tag, work->self->comm, request);
  } else {
    MPI_Irecv(data, (int)bytes, MPI_BYTE, rank, tag, work->self->comm, request);
  }
}

static void wait_for_posted(exchange *work) {
  MPI_Waitall(work->request_count, work->requests, MPI_STATUSES_IGNORE);
  work->request_count = 0;
}

// Gives each aggregator its spans. Those of other ranks then describe their packed bytes.
static void trade_spans(exchange *work) {
  for (int rank = 0; rank < work->self->rank_count; rank++) {
    spans *theirs = &work->aggregator.lists[rank], *ours = &work->client.lists[rank];
    post(work, false, theirs->items, theirs->count * sizeof(span), rank, SPANS_TAG);
    post(work, true, ours->items, ours->count * sizeof(span), rank, SPANS_TAG);
  }
  wait_for_posted(work);
  char *packed = work->aggregator.packed;
  for (int rank = 0; rank < work->self->rank_count; rank++) {
    if (rank == work->self->rank) {
      continue;
    }
    spans *theirs = &work->aggregator.lists[rank];
    for (size_t i = 0; i < theirs->count; i++) {
      span *item = &theirs->items[i];
      item->data = packed;
      item->memory_stride = (ptrdiff_t)item->bytes;
      packed += item->count * item->bytes;
    }
  }
}

// Copies the bytes for other aggregators out of the program's memory, or those from them into it.
static void copy_packed(exchange *work, bool is_packing) {
  char *packed = work->client.packed;
  for (int rank = 0; rank < work->self->rank_count; rank++) {
    if (rank == work->self->rank) {
      continue;
    }
    const spans *list = &work->client.lists[rank];
    for (size_t i = 0; i < list->count; i++) {
      const span *item = &list->items[i];
      copy_runs(item, packed, item->bytes, is_packing);
      packed += item->count * item->bytes;
    }
  }
}

static void post_packed(exchange *work, role *side, bool is_send) {
  char *packed = side->packed;
  for (int rank = 0; rank < work->self->rank_count; rank++) {
    if (rank != work->self->rank) {
      post(work, is_send, packed, side->notices[rank].bytes, rank, BYTES_TAG);
      packed += side->notices[rank].bytes;
    }
  }
}

static void trade_bytes(exchange *work, role *sender, role *receiver) {
  post_packed(work, receiver, false);
  post_packed(work, sender, true);
  wait_for_posted(work);
}

// Collective. Returns the next round, or NO_ROUND after the last one or a failure.
static uint64_t run_round(exchange *work, uint64_t round) {
  const driver_file *self = work->self;
  plan_round(work, round);
  MPI_Alltoall(work->client.notices, sizeof(notice), MPI_BYTE, work->aggregator.notices,
               sizeof(notice), MPI_BYTE, self->comm);
  reserve_round(work);
  if (!agree(self, work->outcome)) {
    return NO_ROUND;
  }
  trade_spans(work);
  if (work->is_write) {
    copy_packed(work, true);
    trade_bytes(work, &work->client, &work->aggregator);
  }
  move_through_window(&work->window, self->file, work->is_write, work->aggregator.lists,
                      self->rank_count, work->outcome);
  if (!work->is_write) {
    trade_bytes(work, &work->aggregator, &work->client);
    copy_packed(work, false);
  }
  uint64_t next_round = NO_ROUND;
  for (int rank = 0; rank < self->rank_count; rank++) {
    uint64_t theirs = work->aggregator.notices[rank].next_round;
    next_round = theirs < next_round ? theirs : next_round;
  }
  return next_round;
}

static role make_role(int rank_count) {
  return (role){calloc(rank_count, sizeof(notice)), calloc(rank_count, sizeof(spans))};
}

static void free_role(role *side, int rank_count) {
  for (int rank = 0; rank < rank_count && side->lists != NULL; rank++) {
    free(side->lists[rank].items);
  }
  free(side->notices);
  free(side->lists);
  free(side->packed);
}

static void run_rounds(const driver_file *self, bool is_write, const spans *own, failure *outcome) {
  int rank_count = self->rank_count;
  exchange work = {
      .self = self,
      .is_write = is_write,
      .own = own,
      .client = make_role(rank_count),
      .aggregator = make_role(rank_count),
      .requests = calloc(2 * (size_t)rank_count, sizeof(MPI_Request)),
      .outcome = outcome,
  };
  bool has_memory = work.client.notices != NULL && work.client.lists != NULL &&
                    work.aggregator.notices != NULL && work.aggregator.lists != NULL &&
                    work.requests != NULL;
  if (!has_memory) {
    fail(outcome, "no memory for a transfer of %d ranks", rank_count);
  }
  if (agree(self, outcome) && has_memory) {
    choose_domains(&work);
    for (uint64_t round = 0; round != NO_ROUND;) {
      round = run_round(&work, round);
    }
  }
  free_role(&work.client, rank_count);
  free_role(&work.aggregator, rank_count);
  free(work.requests);
  free(work.window.bytes);
  free(work.window.covered);
}

void aggregate(const driver_file *self, bool is_write, spans *list, failure *outcome) {
  // A rank whose runs have no order moves them itself, once the others' windows are written.
  const spans none = {0};
  const spans *own = sort_if_apart(list, outcome) ? list : &none;
  uint64_t totals[] = {total_run_count(own), total_bytes(own)};
  MPI_Allreduce(MPI_IN_PLACE, totals, 2, MPI_UINT64_T, MPI_SUM, self->comm);
  uint64_t run_count = totals[0], bytes = totals[1];
  if (run_count <= (uint64_t)self->rank_count || bytes / run_count >= LONG_RUN_BYTES) {
    return;
  }
  run_rounds(self, is_write, own, outcome);
  agree(self, outcome);
  if (own == list) {
    list->count = 0;
  }
}
