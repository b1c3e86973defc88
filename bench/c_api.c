/* The C side of c_api.py: c_api MODEL.ini SAMPLES.dat file|generator PROPERTIES SECONDS STEPS
 *
 * It prints the milliseconds of a step for each epoch, and leaves the first epoch's weights.
 */
#define _POSIX_C_SOURCE 200809L
#include <nntrainer.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { PIXELS = 784, CLASSES = 10, RECORD = PIXELS + CLASSES };

static float *records;
static size_t count, next;

static int generate(float **input, float **label, bool *last, void *user_data) {
    (void)user_data;
    memcpy(input[0], records + next * RECORD, PIXELS * sizeof(float));
    memcpy(label[0], records + next * RECORD + PIXELS, CLASSES * sizeof(float));
    next = (next + 1) % count;
    *last = next == 0;
    return 0;
}

static void check(int status) {
    if (status) {
        fprintf(stderr, "%s\n", ml_error());
        exit(1);
    }
}

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

static void read_records(const char *path) {
    FILE *file = fopen(path, "rb");
    if (!file || fseek(file, 0, SEEK_END)) exit(1);
    count = ftell(file) / (RECORD * sizeof(float));
    rewind(file);
    records = malloc(count * RECORD * sizeof(float));
    if (!records || fread(records, RECORD * sizeof(float), count, file) != count) exit(1);
    fclose(file);
}

int main(int argc, char **argv) {
    if (argc != 7) return 2;
    ml_train_model_h model;
    ml_train_dataset_h data;
    check(ml_train_model_construct_with_conf(argv[1], &model));
    check(ml_train_dataset_create(&data));
    if (strcmp(argv[3], "generator") == 0) {
        read_records(argv[2]);
        check(ml_train_dataset_add_generator(data, ML_TRAIN_DATASET_MODE_TRAIN, generate, NULL));
    } else {
        check(ml_train_dataset_add_file(data, ML_TRAIN_DATASET_MODE_TRAIN, argv[2]));
    }
    check(ml_train_model_set_dataset(model, data));
    check(ml_train_model_compile(model, argv[4], "continue_train=true", NULL));
    check(ml_train_model_run(model, "verbose=false", NULL));
    check(ml_train_model_save(model, "c.bin", ML_TRAIN_MODEL_FORMAT_BIN));

    double end = seconds() + atof(argv[5]);
    for (int epoch = 2; epoch == 2 || seconds() < end; epoch++) {
        char epochs[32];
        snprintf(epochs, sizeof epochs, "epochs=%d", epoch);
        double start = seconds();
        check(ml_train_model_run(model, "verbose=false", epochs, NULL));
        printf("%.6f\n", 1e3 * (seconds() - start) / atof(argv[6]));
    }
    check(ml_train_model_destroy(model));
    return 0;
}
