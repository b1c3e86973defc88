/* NNTrainer's C API, served by nntrainer-core.
 *
 *     cc program.c $(nntrainer config --cflags --libs)
 *
 * A function that returns int gives ML_ERROR_NONE, or a negative ml_error_e that ml_error()
 * explains. Any thread may call any function; calls on one model take turns.
 *
 * `...` is a run of property strings that ends in NULL. Each is "key=value", or several of those
 * joined by "|". `nntrainer plugins TYPE` lists a type's keys.
 *
 * Names marked "Extension" are not NNTrainer's.
 */
#ifndef NNTRAINER_H
#define NNTRAINER_H

#include <stdbool.h>
#include <stddef.h>

#ifdef __GNUC__
#define NNTRAINER_ENDS_IN_NULL __attribute__((sentinel))
#else
#define NNTRAINER_ENDS_IN_NULL
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* The path of the Python to run in, where the library's own place does not show it. It is a list
 * of bytes, because quotes mean one thing in a Makefile and another in $(...). */
#ifdef NNTRAINER_PYTHON
extern unsigned char nntrainer_python[];
__attribute__((weak, visibility("default")))
unsigned char nntrainer_python[] = {NNTRAINER_PYTHON, 0};
#endif

/* ---- Errors ---- */

typedef enum {
    ML_ERROR_NONE = 0,
    ML_ERROR_TRY_AGAIN = -11, /* never returned */
    ML_ERROR_OUT_OF_MEMORY = -12,
    ML_ERROR_PERMISSION_DENIED = -13,
    ML_ERROR_INVALID_PARAMETER = -22,
    ML_ERROR_NOT_SUPPORTED = -1073741822,
    ML_ERROR_TIMED_OUT = -1073741823, /* never returned */
    ML_ERROR_UNKNOWN = -1073741824
} ml_error_e;

/* Why this thread's last failed call failed, or NULL if none has. The next failure replaces it. */
const char *ml_error(void);
/* A code in a few words, or NULL for a number that is no code. */
const char *ml_strerror(int error_code);

/* ---- Tensors: the part of NNStreamer's API that models need ---- */

#define ML_TENSOR_RANK_LIMIT 16
#define ML_TENSOR_SIZE_LIMIT 256

typedef void *ml_tensors_info_h; /* the name, type and dimensions of each of several tensors */
typedef void *ml_tensors_data_h; /* their values */

/* Batch, channel, height, width. Entries past the last dimension are 0. */
typedef unsigned int ml_tensor_dimension[ML_TENSOR_RANK_LIMIT];

typedef enum {
    ML_TENSOR_TYPE_INT32 = 0,
    ML_TENSOR_TYPE_UINT32 = 1,
    ML_TENSOR_TYPE_INT16 = 2,
    ML_TENSOR_TYPE_UINT16 = 3,
    ML_TENSOR_TYPE_INT8 = 4,
    ML_TENSOR_TYPE_UINT8 = 5,
    ML_TENSOR_TYPE_FLOAT64 = 6,
    ML_TENSOR_TYPE_FLOAT32 = 7,
    ML_TENSOR_TYPE_INT64 = 8,
    ML_TENSOR_TYPE_UINT64 = 9,
    ML_TENSOR_TYPE_FLOAT16 = 10,
    ML_TENSOR_TYPE_UNKNOWN = 11
} ml_tensor_type_e;

int ml_tensors_info_create(ml_tensors_info_h *info);
int ml_tensors_info_destroy(ml_tensors_info_h info);
int ml_tensors_info_set_count(ml_tensors_info_h info, unsigned int count);
int ml_tensors_info_get_count(ml_tensors_info_h info, unsigned int *count);
/* The caller frees the name. It is NULL for a tensor that has none. */
int ml_tensors_info_get_tensor_name(ml_tensors_info_h info, unsigned int index, char **name);
int ml_tensors_info_set_tensor_type(ml_tensors_info_h info, unsigned int index,
                                    ml_tensor_type_e type);
int ml_tensors_info_get_tensor_type(ml_tensors_info_h info, unsigned int index,
                                    ml_tensor_type_e *type);
int ml_tensors_info_set_tensor_dimension(ml_tensors_info_h info, unsigned int index,
                                         const ml_tensor_dimension dimension);
int ml_tensors_info_get_tensor_dimension(ml_tensors_info_h info, unsigned int index,
                                         ml_tensor_dimension dimension);
/* In bytes. The index -1 gives the sum over all tensors. */
int ml_tensors_info_get_tensor_size(ml_tensors_info_h info, int index, size_t *data_size);

/* Zeros, in the types and dimensions that `info` has now. */
int ml_tensors_data_create(ml_tensors_info_h info, ml_tensors_data_h *data);
int ml_tensors_data_destroy(ml_tensors_data_h data);
/* The handle's own bytes, to read or write until it is destroyed. */
int ml_tensors_data_get_tensor_data(ml_tensors_data_h data, unsigned int index, void **raw_data,
                                    size_t *data_size);
/* Copies to the start of the tensor, at most as many bytes as it has. */
int ml_tensors_data_set_tensor_data(ml_tensors_data_h data, unsigned int index,
                                    const void *raw_data, size_t data_size);

/* ---- Handles ----
 *
 * A successful add or set gives an object to its parent, which destroys it in the end. The handle
 * stays usable, but cannot be destroyed or attached again. An optimizer, scheduler or data set
 * that is replaced goes back to the caller.
 */

typedef void *ml_train_model_h;
typedef void *ml_train_layer_h;
typedef void *ml_train_optimizer_h;
typedef void *ml_train_lr_scheduler_h;
typedef void *ml_train_dataset_h;

/* ---- Layers ---- */

#define ML_TRAIN_LAYER_EXPERIMENTAL 10000

typedef enum {
    ML_TRAIN_LAYER_TYPE_INPUT = 0,
    ML_TRAIN_LAYER_TYPE_FC = 1,
    ML_TRAIN_LAYER_TYPE_BN = 2,
    ML_TRAIN_LAYER_TYPE_CONV2D = 3,
    ML_TRAIN_LAYER_TYPE_POOLING2D = 4,
    ML_TRAIN_LAYER_TYPE_FLATTEN = 5,
    ML_TRAIN_LAYER_TYPE_ACTIVATION = 6,
    ML_TRAIN_LAYER_TYPE_ADDITION = 7,
    ML_TRAIN_LAYER_TYPE_CONCAT = 8,
    ML_TRAIN_LAYER_TYPE_MULTIOUT = 9,
    ML_TRAIN_LAYER_TYPE_EMBEDDING = 10,
    ML_TRAIN_LAYER_TYPE_RNN = 11,
    ML_TRAIN_LAYER_TYPE_LSTM = 12,
    ML_TRAIN_LAYER_TYPE_SPLIT = 13,
    ML_TRAIN_LAYER_TYPE_GRU = 14,
    ML_TRAIN_LAYER_TYPE_PERMUTE = 15,
    ML_TRAIN_LAYER_TYPE_DROPOUT = 16,
    ML_TRAIN_LAYER_TYPE_BACKBONE_NNSTREAMER = 17,
    ML_TRAIN_LAYER_TYPE_CENTROID_KNN = 18,
    ML_TRAIN_LAYER_TYPE_CONV1D = 19,
    ML_TRAIN_LAYER_TYPE_LSTMCELL = 20,
    ML_TRAIN_LAYER_TYPE_GRUCELL = 21,
    ML_TRAIN_LAYER_TYPE_RNNCELL = 22,
    ML_TRAIN_LAYER_TYPE_ZONEOUTLSTMCELL = 23,
    ML_TRAIN_LAYER_TYPE_ATTENTION = 24,
    ML_TRAIN_LAYER_TYPE_MOL_ATTENTION = 25,
    ML_TRAIN_LAYER_TYPE_MULTI_HEAD_ATTENTION = 26,
    ML_TRAIN_LAYER_TYPE_LAYER_NORMALIZATION = 27,
    ML_TRAIN_LAYER_TYPE_POSITIONAL_ENCODING = 28,
    ML_TRAIN_LAYER_TYPE_IDENTITY = 29,
    ML_TRAIN_LAYER_TYPE_SWIGLU = 30,
    ML_TRAIN_LAYER_TYPE_WEIGHT = 31,
    ML_TRAIN_LAYER_TYPE_ADD = 32,
    ML_TRAIN_LAYER_TYPE_SUBTRACT = 33,
    ML_TRAIN_LAYER_TYPE_MULTIPLY = 34,
    ML_TRAIN_LAYER_TYPE_DIVIDE = 35,
    ML_TRAIN_LAYER_TYPE_TRANSPOSE = 36,
    ML_TRAIN_LAYER_TYPE_CONV2D_TRANSPOSE = 37,
    ML_TRAIN_LAYER_TYPE_POW = 38,
    ML_TRAIN_LAYER_TYPE_TENSOR = 39,
    ML_TRAIN_LAYER_TYPE_SQRT = 40,
    ML_TRAIN_LAYER_TYPE_SINE = 41,
    ML_TRAIN_LAYER_TYPE_COSINE = 42,
    ML_TRAIN_LAYER_TYPE_TANGENT = 43,
    ML_TRAIN_LAYER_TYPE_MATMUL = 44,
    ML_TRAIN_LAYER_TYPE_CHANNEL_SHUFFLE = 45,
    ML_TRAIN_LAYER_TYPE_NEG = 46,
    ML_TRAIN_LAYER_TYPE_GATHER = 47,
    ML_TRAIN_LAYER_TYPE_REDUCE_SUM = 48,
    ML_TRAIN_LAYER_TYPE_SLICE = 49,
    ML_TRAIN_LAYER_TYPE_CAST = 50,
    ML_TRAIN_LAYER_TYPE_REDUCE_MEAN = 51,
    ML_TRAIN_LAYER_TYPE_RESHAPE = 52,
    ML_TRAIN_LAYER_TYPE_UPSAMPLE2D = 53,
    ML_TRAIN_LAYER_TYPE_PREPROCESS_FLIP = 300,
    ML_TRAIN_LAYER_TYPE_PREPROCESS_TRANSLATE = 301,
    ML_TRAIN_LAYER_TYPE_PREPROCESS_L2NORM = 302,
    ML_TRAIN_LAYER_TYPE_LOSS_MSE = 500,
    ML_TRAIN_LAYER_TYPE_LOSS_CROSS_ENTROPY_SIGMOID = 501,
    ML_TRAIN_LAYER_TYPE_LOSS_CROSS_ENTROPY_SOFTMAX = 502,
    ML_TRAIN_LAYER_TYPE_RMSNORM = 503,
    ML_TRAIN_LAYER_TYPE_UNKNOWN = 999
} ml_train_layer_type_e;

int ml_train_layer_create(ml_train_layer_h *layer, ml_train_layer_type_e type);
/* Extension: any installed layer or loss, by the `type` that it has in an INI file. */
int ml_train_layer_create_by_name(ml_train_layer_h *layer, const char *type);
/* Values are checked now, and missing ones at compile. After that only `trainable` can change. */
int ml_train_layer_set_property(ml_train_layer_h layer, ...) NNTRAINER_ENDS_IN_NULL;
int ml_train_layer_destroy(ml_train_layer_h layer);

/* ---- Optimizers and their schedulers. Properties may change between runs. ---- */

typedef enum {
    ML_TRAIN_OPTIMIZER_TYPE_ADAM = 0,
    ML_TRAIN_OPTIMIZER_TYPE_SGD = 1,
    ML_TRAIN_OPTIMIZER_TYPE_ADAMW = 2,
    ML_TRAIN_OPTIMIZER_TYPE_UNKNOWN = 999
} ml_train_optimizer_type_e;

typedef enum {
    ML_TRAIN_LR_SCHEDULER_TYPE_CONSTANT = 0,
    ML_TRAIN_LR_SCHEDULER_TYPE_EXPONENTIAL = 1,
    ML_TRAIN_LR_SCHEDULER_TYPE_STEP = 2,
    ML_TRAIN_LR_SCHEDULER_TYPE_COSINE = 3,
    ML_TRAIN_LR_SCHEDULER_TYPE_UNKNOWN = 999
} ml_train_lr_scheduler_type_e;

int ml_train_optimizer_create(ml_train_optimizer_h *optimizer, ml_train_optimizer_type_e type);
/* Extension: any installed optimizer. */
int ml_train_optimizer_create_by_name(ml_train_optimizer_h *optimizer, const char *type);
int ml_train_optimizer_set_property(ml_train_optimizer_h optimizer, ...) NNTRAINER_ENDS_IN_NULL;
int ml_train_optimizer_set_lr_scheduler(ml_train_optimizer_h optimizer,
                                        ml_train_lr_scheduler_h lr_scheduler);
int ml_train_optimizer_destroy(ml_train_optimizer_h optimizer);

int ml_train_lr_scheduler_create(ml_train_lr_scheduler_h *lr_scheduler,
                                 ml_train_lr_scheduler_type_e type);
/* Extension: any installed scheduler. */
int ml_train_lr_scheduler_create_by_name(ml_train_lr_scheduler_h *lr_scheduler, const char *type);
int ml_train_lr_scheduler_set_property(ml_train_lr_scheduler_h lr_scheduler,
                                       ...) NNTRAINER_ENDS_IN_NULL;
int ml_train_lr_scheduler_destroy(ml_train_lr_scheduler_h lr_scheduler);

/* ---- Data sets: a slot for each mode. Adding to a slot replaces what it held. ---- */

typedef enum {
    ML_TRAIN_DATASET_MODE_TRAIN = 0,
    ML_TRAIN_DATASET_MODE_VALID = 1,
    ML_TRAIN_DATASET_MODE_TEST = 2
} ml_train_dataset_mode_e;

/* Writes ONE sample, and returns 0. Anything else ends the run. It must not throw or longjmp.
 *
 * input, label  a buffer of channel * height * width floats for each of the model's inputs and
 *               labels. They hold old values, and are the library's again after the call.
 * last          arrives false. Set it with the epoch's final sample, and rewind.
 *
 * Calls come one at a time, from the thread of ml_train_model_run, or with a `buffer_size` above 0
 * from another that reads ahead. They may use other models, but not the one that they feed.
 */
typedef int (*ml_train_datagen_cb)(float **input, float **label, bool *last, void *user_data);

int ml_train_dataset_create(ml_train_dataset_h *dataset);
int ml_train_dataset_add_generator(ml_train_dataset_h dataset, ml_train_dataset_mode_e mode,
                                   ml_train_datagen_cb cb, void *user_data);
/* A file of float32 values: each sample's inputs, then its labels. */
int ml_train_dataset_add_file(ml_train_dataset_h dataset, ml_train_dataset_mode_e mode,
                              const char *file);
/* Extension: any installed producer, such as "idx" or "images". Its properties say what to read. */
int ml_train_dataset_add_by_name(ml_train_dataset_h dataset, ml_train_dataset_mode_e mode,
                                 const char *type);
/* A generator also takes the two arguments "user_data" and a pointer that is not NULL. */
int ml_train_dataset_set_property_for_mode(ml_train_dataset_h dataset, ml_train_dataset_mode_e mode,
                                           ...) NNTRAINER_ENDS_IN_NULL;
int ml_train_dataset_destroy(ml_train_dataset_h dataset);

/* NNTrainer deprecates these three. Only `train` must be given. Properties go to each full slot. */
int ml_train_dataset_create_with_generator(ml_train_dataset_h *dataset, ml_train_datagen_cb train,
                                           ml_train_datagen_cb valid, ml_train_datagen_cb test);
int ml_train_dataset_create_with_file(ml_train_dataset_h *dataset, const char *train,
                                      const char *valid, const char *test);
int ml_train_dataset_set_property(ml_train_dataset_h dataset, ...) NNTRAINER_ENDS_IN_NULL;

/* ---- Models ---- */

typedef enum {
    ML_TRAIN_SUMMARY_MODEL = 0,  /* the size of the model and of its arena */
    ML_TRAIN_SUMMARY_LAYER = 1,  /* with tables of layers and of memory */
    ML_TRAIN_SUMMARY_TENSOR = 2, /* and with each weight */
    /* One number from the last epoch, or 0 if there is none. NNTrainer does not declare these. */
    ML_TRAIN_SUMMARY_MODEL_TRAIN_LOSS = 101,
    ML_TRAIN_SUMMARY_MODEL_VALID_LOSS = 102,
    ML_TRAIN_SUMMARY_MODEL_VALID_ACCURACY = 103 /* in percent */
} ml_train_summary_type_e;

typedef enum {
    ML_TRAIN_MODEL_FORMAT_BIN = 0,          /* weights; loaded after compile */
    ML_TRAIN_MODEL_FORMAT_INI = 1,          /* loaded before compile; never overwritten */
    ML_TRAIN_MODEL_FORMAT_INI_WITH_BIN = 2, /* the INI file, and the .bin that is its save_path */
    ML_TRAIN_MODEL_FORMAT_FLATBUFFER = 3,   /* .tflite; loaded before compile */
    ML_TRAIN_MODEL_FORMAT_ONNX = 4,         /* loaded before compile */
    ML_TRAIN_MODEL_FORMAT_QNN = 5,          /* refused */
    /* A checkpoint. Before compile it loads the whole model, and after it weights. */
    ML_TRAIN_MODEL_FORMAT_SAFETENSORS = 6
} ml_train_model_format_e;

int ml_train_model_construct(ml_train_model_h *model);
/* From an INI file, or from anything else that `nntrainer predict` takes. It does not compile. */
int ml_train_model_construct_with_conf(const char *model_conf, ml_train_model_h *model);
/* A layer reads the one added before it, unless it has `input_layers`. */
int ml_train_model_add_layer(ml_train_model_h model, ml_train_layer_h layer);
int ml_train_model_get_layer(ml_train_model_h model, const char *layer_name,
                             ml_train_layer_h *layer);
int ml_train_model_set_optimizer(ml_train_model_h model, ml_train_optimizer_h optimizer);
/* It needs a TRAIN slot. Where another slot is empty, the model keeps the data that it had. */
int ml_train_model_set_dataset(ml_train_model_h model, ml_train_dataset_h dataset);

/* Takes any key of [Model], then plans and allocates. It succeeds once. */
int ml_train_model_compile(ml_train_model_h model, ...) NNTRAINER_ENDS_IN_NULL;
/* Trains for `epochs`, with a fresh optimizer. With continue_train=true it goes on, and `epochs`
 * is a total. It prints a line for each epoch, unless it is given verbose=false (Extension). */
int ml_train_model_run(ml_train_model_h model, ...) NNTRAINER_ENDS_IN_NULL;
/* Extension: inference. `input` has a tensor for each input, with any number of samples as its
 * first dimension. The caller destroys `output`, which is float32, and `info`, which may be NULL. */
int ml_train_model_predict(ml_train_model_h model, ml_tensors_data_h input,
                           ml_tensors_data_h *output, ml_tensors_info_h *info);

/* The caller frees the text. */
int ml_train_model_get_summary(ml_train_model_h model, ml_train_summary_type_e verbosity,
                               char **summary);
/* These three need a compiled model, and the caller destroys what they give. The outputs are
 * described by their labels, if the model has a loss. Weights are copies, named "layer:weight". */
int ml_train_model_get_input_tensors_info(ml_train_model_h model, ml_tensors_info_h *info);
int ml_train_model_get_output_tensors_info(ml_train_model_h model, ml_tensors_info_h *info);
int ml_train_model_get_weight(ml_train_model_h model, const char *layer_name,
                              ml_tensors_data_h *weight, ml_tensors_info_h *info);

int ml_train_model_save(ml_train_model_h model, const char *file_path,
                        ml_train_model_format_e format);
int ml_train_model_load(ml_train_model_h model, const char *file_path,
                        ml_train_model_format_e format);
int ml_train_model_destroy(ml_train_model_h model);

/* ---- For languages that cannot call `...`: one string, or NULL, in its place ---- */

int ml_train_model_compile_with_single_param(ml_train_model_h model, const char *single_param);
int ml_train_model_run_with_single_param(ml_train_model_h model, const char *single_param);
int ml_train_layer_set_property_with_single_param(ml_train_layer_h layer, const char *single_param);
int ml_train_optimizer_set_property_with_single_param(ml_train_optimizer_h optimizer,
                                                      const char *single_param);
int ml_train_lr_scheduler_set_property_with_single_param(ml_train_lr_scheduler_h lr_scheduler,
                                                         const char *single_param);
int ml_train_dataset_set_property_for_mode_with_single_param(ml_train_dataset_h dataset,
                                                             ml_train_dataset_mode_e mode,
                                                             const char *single_param);

#ifdef __cplusplus
}
#endif

#endif
