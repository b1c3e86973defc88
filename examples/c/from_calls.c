/* Build a LeNet by calls, feed it MNIST from a generator, and classify a digit.
 *
 *     cc examples/c/from_calls.c $(nntrainer config --cflags --libs) -o build/from_calls
 *     build/from_calls build/mnist build/mnist/calls.bin "epochs=3 | threads=1"
 *
 * `make demo` writes the digits. MNIST is by Yann LeCun, Corinna Cortes and Christopher Burges.
 */
#include <nntrainer.h>
#include <stdio.h>
#include <stdlib.h>

enum { PIXELS = 28 * 28, CLASSES = 10, IMAGES_HEADER_BYTES = 16, LABELS_HEADER_BYTES = 8 };

typedef struct {
    FILE *images, *labels;
} digits;

static void check(int status) {
    if (status != ML_ERROR_NONE) {
        fprintf(stderr, "%s: %s\n", ml_strerror(status), ml_error());
        exit(1);
    }
}

static FILE *open_idx(const char *folder, const char *name) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s.idx", folder, name);
    FILE *file = fopen(path, "rb");
    if (!file) {
        perror(path);
        exit(1);
    }
    return file;
}

static void rewind_digits(digits *data) {
    fseek(data->images, IMAGES_HEADER_BYTES, SEEK_SET);
    fseek(data->labels, LABELS_HEADER_BYTES, SEEK_SET);
}

/* One sample for each call, in the files' order. */
static int next_digit(float **input, float **label, bool *last, void *user_data) {
    digits *data = user_data;
    unsigned char pixels[PIXELS];
    int digit = fgetc(data->labels);
    if (digit < 0 || digit >= CLASSES || fread(pixels, PIXELS, 1, data->images) != 1) return -1;
    for (int i = 0; i < PIXELS; i++) input[0][i] = pixels[i] / 255.0f;
    for (int i = 0; i < CLASSES; i++) label[0][i] = i == digit;

    *last = ungetc(fgetc(data->labels), data->labels) == EOF;
    if (*last) rewind_digits(data);
    return 0;
}

static void add(ml_train_model_h model, ml_train_layer_type_e type, const char *properties) {
    ml_train_layer_h layer;
    check(ml_train_layer_create(&layer, type));
    check(ml_train_layer_set_property(layer, properties, NULL));
    check(ml_train_model_add_layer(model, layer));
}

static ml_train_model_h lenet(void) {
    ml_train_model_h model;
    check(ml_train_model_construct(&model));
    add(model, ML_TRAIN_LAYER_TYPE_INPUT, "name=image | input_shape=1:28:28");
    add(model, ML_TRAIN_LAYER_TYPE_CONV2D, "name=conv1 | filters=6 | kernel_size=5,5 | activation=relu");
    add(model, ML_TRAIN_LAYER_TYPE_POOLING2D, "pooling=max | pool_size=2,2 | stride=2,2");
    add(model, ML_TRAIN_LAYER_TYPE_CONV2D, "name=conv2 | filters=16 | kernel_size=5,5 | activation=relu");
    add(model, ML_TRAIN_LAYER_TYPE_POOLING2D, "pooling=max | pool_size=2,2 | stride=2,2");
    add(model, ML_TRAIN_LAYER_TYPE_FLATTEN, NULL);
    add(model, ML_TRAIN_LAYER_TYPE_FC, "name=fc1 | unit=120 | activation=relu");
    add(model, ML_TRAIN_LAYER_TYPE_FC, "name=fc2 | unit=84 | activation=relu");
    add(model, ML_TRAIN_LAYER_TYPE_FC, "name=classes | unit=10 | activation=softmax");

    ml_train_optimizer_h adam;
    check(ml_train_optimizer_create(&adam, ML_TRAIN_OPTIMIZER_TYPE_ADAM));
    check(ml_train_optimizer_set_property(adam, "learning_rate=0.001", NULL));
    check(ml_train_model_set_optimizer(model, adam));
    return model;
}

static void classify_one(ml_train_model_h model, digits *data) {
    ml_tensors_info_h info;
    ml_tensors_data_h input, output;
    ml_tensor_dimension one_image = {1, 1, 28, 28};
    check(ml_train_model_get_input_tensors_info(model, &info));
    check(ml_tensors_info_set_tensor_dimension(info, 0, one_image));
    check(ml_tensors_data_create(info, &input));

    void *raw;
    size_t size;
    check(ml_tensors_data_get_tensor_data(input, 0, &raw, &size));
    float *image = raw, truth[CLASSES], *label = truth;
    bool last;
    if (next_digit(&image, &label, &last, data) != 0) {
        fputs("the held-out files hold no digit\n", stderr);
        exit(1);
    }

    check(ml_train_model_predict(model, input, &output, NULL));
    check(ml_tensors_data_get_tensor_data(output, 0, &raw, &size));
    const float *scores = raw;
    int best = 0;
    for (int i = 1; i < CLASSES; i++)
        if (scores[i] > scores[best]) best = i;
    printf("The first held-out digit is a %d (%.1f%%), which is %s\n", best, 100 * scores[best],
           truth[best] ? "right" : "wrong");

    check(ml_tensors_data_destroy(output));
    check(ml_tensors_data_destroy(input));
    check(ml_tensors_info_destroy(info));
}

int main(int argc, char **argv) {
    if (argc != 3 && argc != 4) {
        fprintf(stderr, "usage: %s FOLDER WEIGHTS.bin [PROPERTIES]\n", argv[0]);
        return 2;
    }
    digits train = {open_idx(argv[1], "train-images"), open_idx(argv[1], "train-labels")};
    digits held = {open_idx(argv[1], "held-out-images"), open_idx(argv[1], "held-out-labels")};
    rewind_digits(&train);
    rewind_digits(&held);

    ml_train_model_h model = lenet();
    ml_train_dataset_h dataset;
    check(ml_train_dataset_create(&dataset));
    check(ml_train_dataset_add_generator(dataset, ML_TRAIN_DATASET_MODE_TRAIN, next_digit, &train));
    check(ml_train_dataset_add_generator(dataset, ML_TRAIN_DATASET_MODE_VALID, next_digit, &held));
    check(ml_train_model_set_dataset(model, dataset));

    check(ml_train_model_compile(model, "loss=cross", "batch_size=32", "epochs=10", argv[3], NULL));
    check(ml_train_model_run(model, NULL));
    check(ml_train_model_save(model, argv[2], ML_TRAIN_MODEL_FORMAT_BIN));
    classify_one(model, &held);

    check(ml_train_model_destroy(model)); /* with its layers, optimizer and data set */
    return 0;
}
