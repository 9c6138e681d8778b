/* The C API. It mirrors kmeans.hpp and quantizers.hpp, which say more about each field.
 *
 * Every struct starts with `struct_size`, which the caller sets to its sizeof, so that later versions can add fields.
 * Apart from `flashkmeans_options`, which has an initialiser, zero is the default of every field.
 * One thread may use a handle at a time; separate handles are independent. */
#ifndef FLASHKMEANS_FLASHKMEANS_H
#define FLASHKMEANS_FLASHKMEANS_H

#include <stddef.h>
#include <stdint.h>

#include "flashkmeans/export.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum flashkmeans_status {
  FLASHKMEANS_OK = 0,
  FLASHKMEANS_INVALID_ARGUMENT = 1,
  FLASHKMEANS_INVALID_DATA = 2,
  FLASHKMEANS_IO_ERROR = 3, /* Also when a read, write or sum callback fails. */
  FLASHKMEANS_OUT_OF_MEMORY = 4,
  FLASHKMEANS_DEVICE_ERROR = 5,
  FLASHKMEANS_CANCELLED = 6,
  FLASHKMEANS_PEER_FAILED = 7,
  FLASHKMEANS_INTERNAL_ERROR = 100
} flashkmeans_status;

/* No type is 0, so that a forgotten one is an error. */
enum { FLASHKMEANS_U8 = 1, FLASHKMEANS_I8, FLASHKMEANS_F16, FLASHKMEANS_BF16, FLASHKMEANS_F32, FLASHKMEANS_F64 };
enum { FLASHKMEANS_HOST, FLASHKMEANS_DEVICE };
enum { FLASHKMEANS_METRIC_L2, FLASHKMEANS_METRIC_COSINE, FLASHKMEANS_METRIC_DOT };
enum { FLASHKMEANS_INIT_KMEANS_PLUS_PLUS, FLASHKMEANS_INIT_RANDOM };
enum { FLASHKMEANS_EMPTY_FARTHEST, FLASHKMEANS_EMPTY_KEEP };
enum { FLASHKMEANS_CHECKING, FLASHKMEANS_SEEDING, FLASHKMEANS_ITERATING, FLASHKMEANS_LABELLING, FLASHKMEANS_TRAINING };
enum { FLASHKMEANS_PRODUCT, FLASHKMEANS_RESIDUAL };

/* A row-major matrix, a batch of them, or rows that `read` fetches when they are needed. Strides count elements. */
typedef struct flashkmeans_rows {
  size_t struct_size;
  const void* data;
  int32_t type;
  int32_t location;
  int64_t rows; /* Of each problem; with `row_offsets`, of all together. */
  int64_t dims;
  int64_t row_stride;
  int64_t problems;
  int64_t problem_stride;
  const int64_t* row_offsets; /* `problems + 1` ascending row numbers in host memory. */

  /* In place of `data`, for one problem: writes rows densely to host memory and returns 0. Several threads call it. */
  int (*read)(void* context, int64_t first, int64_t count, void* out);
  void* context;
  int64_t preferred_rows; /* Reads are cheapest when they start and end at multiples of this. */
} flashkmeans_rows;

/* Filled by the library. `inertia`, `shift` and `changed` belong to the latest finished iteration. */
typedef struct flashkmeans_progress {
  size_t struct_size;
  int32_t phase;
  int32_t run;
  int64_t iteration;
  int64_t rows_done;
  int64_t rows_total;
  double inertia;
  double shift;
  double changed;
} flashkmeans_progress;

typedef struct flashkmeans_options {
  size_t struct_size;
  int64_t clusters;
  const flashkmeans_rows* start;
  const flashkmeans_rows* weights;
  int64_t frozen;
  int64_t sample;
  uint64_t seed;
  double tol;
  int32_t max_iter;
  int32_t n_init;
  int32_t init;
  int32_t metric;
  int32_t empty;
  int32_t relabel;

  /* Called on the calling thread. Anything but 0 ends the call with FLASHKMEANS_CANCELLED. */
  int (*on_progress)(void* context, const flashkmeans_progress* progress);
  void* context;

  /* A size limit: the most rows in a cluster, or that as a multiple of the mean, from 1 up. Give at most one. */
  int64_t max_size;
  double balance;
  /* For flashkmeans_assign: labels by the least distance plus price. In host memory, one for each cluster, once or for
   * each problem. */
  const double* prices;
  int64_t price_count;
} flashkmeans_options;

/* Mini-batch training. It takes the place of the options' `init` and `max_iter`. */
typedef struct flashkmeans_minibatch {
  size_t struct_size;
  double epochs;    /* 0: flashkmeans_default_epochs; under a size limit four times that, up to 25. */
  int64_t max_iter; /* Lloyd iterations afterwards. */
} flashkmeans_minibatch;

/* The caller's buffers, problem after problem. Each may be null. */
typedef struct flashkmeans_outputs {
  size_t struct_size;
  int32_t location;
  int32_t write_distances;
  double* centroids;
  int64_t* counts;
  int32_t* labels;
  double* distances;
  int64_t* order;
  int64_t* offsets;

  /* In place of `labels` and `distances`: takes them piece by piece in host memory, and returns 0.
   * `distances` is null without `write_distances`. */
  int (*write)(void* context, int64_t first, int64_t count, const int32_t* labels, const double* distances);
  void* context;

  /* Lists of each row's `nearest_count` nearest centroids and their squared distances, by distance and then by index.
   * Give both buffers, with room for that many values a row, or the callback. A fit then needs `relabel`. */
  int64_t nearest_count;
  int32_t* nearest;
  double* nearest_distances;
  /* Takes the lists of `count` rows in host memory, with `context`, and returns 0. */
  int (*write_nearest)(void* context, int64_t first, int64_t count, const int32_t* nearest, const double* distances);

  double* prices; /* Under a size limit, one for each cluster. */
} flashkmeans_outputs;

/* The caller's own device memory, aligned to 256 bytes. `allocate` returns null when memory is short. */
typedef struct flashkmeans_allocator {
  size_t struct_size;
  void* (*allocate)(void* context, size_t bytes);
  void (*deallocate)(void* context, void* memory, size_t bytes);
  void* context;
} flashkmeans_allocator;

/* Joins processes into one run. `sum` replaces the values on every rank with their sum modulo 2^64, and returns 0. */
typedef struct flashkmeans_communicator {
  size_t struct_size;
  int32_t rank;
  int32_t size;
  int32_t reaches_device; /* Whether `sum` takes device memory. */
  int32_t rows_are_local; /* Whether each rank is given its share of the rows, rather than all. */
  int (*sum)(void* context, int64_t* values, size_t count, int32_t location);
  void* context;
} flashkmeans_communicator;

/* It is copied, with what it points to. Only the callbacks' contexts must outlive the handle. */
typedef struct flashkmeans_resources {
  size_t struct_size;
  const char* device; /* "auto", "cpu", "cuda", "cuda:1", "cuda:0,1" or "cuda:all". */
  int64_t device_memory;
  int64_t host_memory;
  int64_t threads;
  void* stream; /* A cudaStream_t. */
  const flashkmeans_allocator* allocator;
  const flashkmeans_communicator* communicator;
} flashkmeans_resources;

/* One problem of the latest call. `device` is valid until the next call. Seconds are those of the whole call. */
typedef struct flashkmeans_summary {
  size_t struct_size;
  double inertia;
  int32_t iterations;
  int32_t converged;
  const char* device;
  double checking_seconds;
  double seeding_seconds;
  double iterating_seconds;
  double labelling_seconds;
  int64_t curve_points; /* Of mini-batch training. They come before the iterations in the history. */
} flashkmeans_summary;

typedef struct flashkmeans_iteration {
  size_t struct_size;
  double inertia;
  double shift;
  double changed;
  int64_t refilled;
} flashkmeans_iteration;

typedef struct flashkmeans_quantizer_shape {
  size_t struct_size;
  int32_t kind;
  int32_t clusters; /* 0 means 256. Codes are uint8_t up to 256 clusters, and uint16_t up to 65,536. */
  int64_t dims;
  int64_t codebooks;
} flashkmeans_quantizer_shape;

/* What a quantizer's training has beyond the options. */
typedef struct flashkmeans_quantizer_training {
  size_t struct_size;
  const flashkmeans_minibatch* minibatch; /* Null: Lloyd's algorithm. */
  int32_t rotate;                         /* Learns an orthogonal rotation first (OPQ). */
  int32_t refine;                         /* Rounds of encoding the rows, then refitting all codebooks together. */
  double balance;                         /* A size limit for each codebook's codes. 0: none. */
} flashkmeans_quantizer_training;

/* Each may be null. `codes` and `labels` are in the kind of memory that holds the rows, and the rest in host memory. */
typedef struct flashkmeans_code_outputs {
  size_t struct_size;
  void* codes;
  int32_t* labels; /* Each row's nearest coarse centroid, if the quantizer has those. */
  double* error;   /* The mean squared distance of a row from its decoded code. */
  int64_t* counts; /* codebooks x clusters: the rows that use each code. */

  /* In place of `codes` and `labels`: takes them piece by piece in host memory, and returns 0. */
  int (*write)(void* context, int64_t first, int64_t count, const void* codes, const int32_t* labels);
  void* context;
} flashkmeans_code_outputs;

typedef struct flashkmeans_codes {
  size_t struct_size;
  const void* codes;     /* rows x levels. */
  const int32_t* labels; /* Needed if the quantizer has coarse centroids. */
  int64_t rows;
  int32_t levels; /* A residual quantizer can decode from its first few codebooks. 0: all. */
  int32_t location;
} flashkmeans_codes;

typedef struct flashkmeans_plan flashkmeans_plan;
typedef struct flashkmeans_quantizer flashkmeans_quantizer;

FLASHKMEANS_API const char* flashkmeans_version(void);
FLASHKMEANS_API int flashkmeans_gpu_count(void);
/* Why this thread's latest failed call failed. Valid until its next failure. */
FLASHKMEANS_API const char* flashkmeans_last_error(void);

/* Sets `struct_size` and the defaults: flashkmeans_options_init(&options, sizeof options). */
FLASHKMEANS_API void flashkmeans_options_init(flashkmeans_options* options, size_t struct_size);

/* Here and below, null resources, options and outputs mean the defaults. */
FLASHKMEANS_API flashkmeans_status flashkmeans_plan_create(const flashkmeans_resources* resources,
                                                           flashkmeans_plan** plan);
FLASHKMEANS_API void flashkmeans_plan_destroy(flashkmeans_plan* plan);
FLASHKMEANS_API flashkmeans_status flashkmeans_plan_set_stream(flashkmeans_plan* plan, void* stream);

FLASHKMEANS_API flashkmeans_status flashkmeans_fit(flashkmeans_plan* plan, const flashkmeans_rows* rows,
                                                   const flashkmeans_options* options,
                                                   const flashkmeans_outputs* outputs);
FLASHKMEANS_API flashkmeans_status flashkmeans_fit_minibatch(flashkmeans_plan* plan, const flashkmeans_rows* rows,
                                                             const flashkmeans_options* options,
                                                             const flashkmeans_minibatch* method,
                                                             const flashkmeans_outputs* outputs);
FLASHKMEANS_API double flashkmeans_default_epochs(int64_t rows, int64_t dims, int64_t clusters);
FLASHKMEANS_API flashkmeans_status flashkmeans_assign(flashkmeans_plan* plan, const flashkmeans_rows* rows,
                                                      const flashkmeans_rows* centroids,
                                                      const flashkmeans_options* options,
                                                      const flashkmeans_outputs* outputs);
FLASHKMEANS_API flashkmeans_status flashkmeans_get_summary(const flashkmeans_plan* plan, int64_t problem,
                                                           flashkmeans_summary* summary);
/* `index` runs from 0 to the summary's `curve_points` + `iterations` - 1. */
FLASHKMEANS_API flashkmeans_status flashkmeans_get_iteration(const flashkmeans_plan* plan, int64_t problem,
                                                             int64_t index, flashkmeans_iteration* iteration);

FLASHKMEANS_API flashkmeans_status flashkmeans_quantizer_create(const flashkmeans_quantizer_shape* shape,
                                                                const flashkmeans_resources* resources,
                                                                flashkmeans_quantizer** quantizer);
FLASHKMEANS_API void flashkmeans_quantizer_destroy(flashkmeans_quantizer* quantizer);
FLASHKMEANS_API flashkmeans_status flashkmeans_quantizer_set_stream(flashkmeans_quantizer* quantizer, void* stream);
FLASHKMEANS_API flashkmeans_status flashkmeans_quantizer_train(flashkmeans_quantizer* quantizer,
                                                               const flashkmeans_rows* rows,
                                                               const flashkmeans_options* options);
FLASHKMEANS_API flashkmeans_status flashkmeans_quantizer_train_minibatch(flashkmeans_quantizer* quantizer,
                                                                         const flashkmeans_rows* rows,
                                                                         const flashkmeans_options* options,
                                                                         const flashkmeans_minibatch* method);
FLASHKMEANS_API flashkmeans_status flashkmeans_quantizer_train_with(flashkmeans_quantizer* quantizer,
                                                                    const flashkmeans_rows* rows,
                                                                    const flashkmeans_options* options,
                                                                    const flashkmeans_quantizer_training* training);
/* `codes` is in the kind of memory that holds the rows. Of the options, only `on_progress` applies. */
FLASHKMEANS_API flashkmeans_status flashkmeans_quantizer_encode(flashkmeans_quantizer* quantizer,
                                                                const flashkmeans_rows* rows,
                                                                const flashkmeans_options* options, void* codes);
FLASHKMEANS_API flashkmeans_status flashkmeans_quantizer_encode_to(flashkmeans_quantizer* quantizer,
                                                                   const flashkmeans_rows* rows,
                                                                   const flashkmeans_options* options,
                                                                   const flashkmeans_code_outputs* outputs);
/* `type` is FLASHKMEANS_F32 or FLASHKMEANS_F64. `codes` and `out` are both at `location`. */
FLASHKMEANS_API flashkmeans_status flashkmeans_quantizer_decode(flashkmeans_quantizer* quantizer, const void* codes,
                                                                int64_t rows, int32_t type, void* out,
                                                                int32_t location);
FLASHKMEANS_API flashkmeans_status flashkmeans_quantizer_decode_from(flashkmeans_quantizer* quantizer,
                                                                     const flashkmeans_codes* codes, int32_t type,
                                                                     void* out);
/* The codebooks, one after the other, in host memory: valid until they change, and empty before training. */
FLASHKMEANS_API flashkmeans_status flashkmeans_quantizer_get_centroids(const flashkmeans_quantizer* quantizer,
                                                                       const double** values, size_t* count);
FLASHKMEANS_API flashkmeans_status flashkmeans_quantizer_set_centroids(flashkmeans_quantizer* quantizer,
                                                                       const double* values, size_t count);
FLASHKMEANS_API flashkmeans_status flashkmeans_quantizer_set_sizes(flashkmeans_quantizer* quantizer,
                                                                   const int64_t* sizes, size_t count);
FLASHKMEANS_API flashkmeans_status flashkmeans_quantizer_set_beam(flashkmeans_quantizer* quantizer, int32_t beam);
/* Here and below, `count` is that of the values, and 0 means that there are none. */
FLASHKMEANS_API flashkmeans_status flashkmeans_quantizer_set_coarse_centroids(flashkmeans_quantizer* quantizer,
                                                                              const double* values, size_t count);
FLASHKMEANS_API flashkmeans_status flashkmeans_quantizer_get_rotation(const flashkmeans_quantizer* quantizer,
                                                                      const double** values, size_t* count);
FLASHKMEANS_API flashkmeans_status flashkmeans_quantizer_set_rotation(flashkmeans_quantizer* quantizer,
                                                                      const double* values, size_t count);
/* Training sets these. A call then gives a code to at most `balance` times the mean share of its rows, or of `rows` if
 * those are more. A balance of 0 lifts the limit. */
FLASHKMEANS_API flashkmeans_status flashkmeans_quantizer_set_balance(flashkmeans_quantizer* quantizer, double balance,
                                                                     int64_t rows);

#ifdef __cplusplus
}
#endif

#endif
