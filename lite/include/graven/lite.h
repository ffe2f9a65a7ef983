/* Runs .gvn files. A model may be shared between threads; each thread runs it through a context of its own.
 */
#ifndef GRAVEN_LITE_H
#define GRAVEN_LITE_H

#include <stddef.h>
#include <stdint.h>

#define GRAVEN_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

typedef enum graven_status {
  GRAVEN_OK = 0,
  GRAVEN_REFUSED = 1, /* The file, device or input cannot be used. */
  GRAVEN_MISUSE = 2,  /* A null pointer or an index out of range. */
  GRAVEN_FAILED = 3   /* Anything else. */
} graven_status;

typedef enum graven_dtype {
  GRAVEN_FLOAT32 = 0,
  GRAVEN_FLOAT16 = 1,
  GRAVEN_FLOAT64 = 2,
  GRAVEN_INT8 = 3,
  GRAVEN_UINT8 = 4,
  GRAVEN_INT32 = 5,
  GRAVEN_INT64 = 6,
  GRAVEN_BOOL = 7,
  GRAVEN_BFLOAT16 = 8,
  GRAVEN_INT16 = 9,
  GRAVEN_UINT16 = 10,
  GRAVEN_UINT32 = 11,
  GRAVEN_UINT64 = 12
} graven_dtype;

/* Start from GRAVEN_OPTIONS_INIT. Later versions add 8-byte fields at the end, for which 0 is the default;
 * `size` tells the library which fields your program knows. An older library refuses a newer field only if it
 * is set. */
typedef struct graven_options {
  size_t size;
  const char* device;   /* "cpu", "cuda" or "cuda:N". NULL means "cpu". */
  int64_t threads;      /* Per context. 0 means one per core. */
  int64_t tf32;         /* Not 0: a GPU may round the float32 operands of GEMMs to TF32. */
  int64_t memory_limit; /* In bytes, for the model and all its contexts. 0 means what the machine has. */
  int64_t map_file;     /* Not 0: graven_model_load shares the file's pages instead of copying them. */
  const char*
      disabled_algorithms; /* Algorithms and fusion rules to leave out, as in "winograd6,separable". */
} graven_options;

#define GRAVEN_OPTIONS_INIT {sizeof(graven_options), NULL, 0, 0, 0, 0, NULL}

/* An input or output as the model declares it. The pointers live as long as the model. */
typedef struct graven_port {
  const char* name;
  graven_dtype dtype;
  size_t rank;
  const int64_t* shape; /* -1 where the extent varies. */
} graven_port;

/* Dense and row-major. It owns nothing. */
typedef struct graven_tensor {
  graven_dtype dtype;
  size_t rank;
  const int64_t* shape;
  const void* data;
} graven_tensor;

typedef struct graven_model graven_model;
typedef struct graven_context graven_context;

GRAVEN_API const char* graven_version(void);
/* Why this thread's last failed call failed. Valid until its next failure. */
GRAVEN_API const char* graven_last_error(void);

/* `options` may be NULL. The model owns its weights, so the file may change or go afterwards. With `map_file`
 * it may not: replace it then by renaming, never by writing into it. */
GRAVEN_API graven_status graven_model_load(const char* path, const graven_options* options,
                                           graven_model** model);
/* The bytes are copied. */
GRAVEN_API graven_status graven_model_load_memory(const void* bytes, size_t size,
                                                  const graven_options* options, graven_model** model);
/* Its contexts stay usable. */
GRAVEN_API void graven_model_free(graven_model* model);

/* A file has one entry point or more, and a loaded model runs the default one, which has index 0. The name
 * lives as long as the model, and is NULL for an index out of range. */
GRAVEN_API size_t graven_model_entry_point_count(const graven_model* model);
GRAVEN_API const char* graven_model_entry_point_name(const graven_model* model, size_t index);
/* Another model, over the same weights. Each is freed on its own. */
GRAVEN_API graven_status graven_model_open_entry_point(const graven_model* model, const char* name,
                                                       graven_model** entry_point);
/* NULL if the file has no such key. The text lives as long as the model. */
GRAVEN_API const char* graven_model_metadata(const graven_model* model, const char* key);

GRAVEN_API size_t graven_model_input_count(const graven_model* model);
GRAVEN_API size_t graven_model_output_count(const graven_model* model);
GRAVEN_API graven_status graven_model_input(const graven_model* model, size_t index, graven_port* port);
GRAVEN_API graven_status graven_model_output(const graven_model* model, size_t index, graven_port* port);

GRAVEN_API graven_status graven_context_create(const graven_model* model, graven_context** context);
/* For another entry point of the file that `sibling` runs. The two share their state and their stream, so
 * only one of them may run at a time. */
GRAVEN_API graven_status graven_context_create_beside(const graven_model* model,
                                                      const graven_context* sibling,
                                                      graven_context** context);
GRAVEN_API void graven_context_free(graven_context* context);

/* The shape is copied and the data is not: each run reads it from where it is. With a GPU, this data and
 * an output's buffer may each lie on the host or on the device. */
GRAVEN_API graven_status graven_context_set_input(graven_context* context, const char* name,
                                                  const graven_tensor* tensor);
/* Optional: later runs write the output to `data`. NULL goes back to the context's own host memory. */
GRAVEN_API graven_status graven_context_set_output_buffer(graven_context* context, const char* name,
                                                          void* data, size_t capacity_bytes);
/* Optional, for a GPU: later runs are queued on this cudaStream_t, where NULL is CUDA's default stream. If
 * every output has a buffer on the device, a run may then return before it is done. */
GRAVEN_API graven_status graven_context_set_stream(graven_context* context, void* stream);
/* Optional, for a model that draws random numbers: starts them again from this seed. A new context has the
 * seed 0. Each run draws new ones, and one seed always gives the same sequence of runs. */
GRAVEN_API graven_status graven_context_set_seed(graven_context* context, uint64_t seed);
/* After a failure the context can run again. */
GRAVEN_API graven_status graven_context_run(graven_context* context);
/* From any thread: the run that is under way fails at its next step. It has no effect on later runs. */
GRAVEN_API graven_status graven_context_cancel(graven_context* context);
/* The tensor is valid until the next run, and may be one of that run's inputs. */
GRAVEN_API graven_status graven_context_get_output(const graven_context* context, const char* name,
                                                   graven_tensor* tensor);

/* A model may have state, such as a decoder's cache or a training step's weights. Each successful run
 * advances the context's own copy of it, and a failed one leaves it as it was. This goes back to the start.
 */
GRAVEN_API graven_status graven_context_reset(graven_context* context);
/* The positions that a decoder's cache holds. */
GRAVEN_API int64_t graven_context_length(const graven_context* context);
/* Keeps only the first `length` of them. */
GRAVEN_API graven_status graven_context_cut(graven_context* context, int64_t length);
/* A new context with a copy of the state, and nothing else: no inputs, buffers, stream or seed. */
GRAVEN_API graven_status graven_context_clone(const graven_context* context, graven_context** clone);

/* Of all entry points. The name lives as long as the model, and is NULL for an index out of range. */
GRAVEN_API size_t graven_model_state_count(const graven_model* model);
GRAVEN_API const char* graven_model_state_name(const graven_model* model, size_t index);
/* A copy on the host, which is valid until the next such call on this context. */
GRAVEN_API graven_status graven_context_get_state(graven_context* context, const char* name,
                                                  graven_tensor* tensor);
/* The data is on the host, and is copied. */
GRAVEN_API graven_status graven_context_set_state(graven_context* context, const char* name,
                                                  const graven_tensor* tensor);
/* Writes the model with the context's state as its starting point. `path` may be the file that it was loaded
 * from. */
GRAVEN_API graven_status graven_context_save(const graven_context* context, const char* path);

#ifdef __cplusplus
}
#endif

#endif
