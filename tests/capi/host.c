/* A host with its own signals, locale and threads. It is both C and C++. */
#define _POSIX_C_SOURCE 200809L
#include <assert.h>
#include <locale.h>
#include <nntrainer.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { THREADS = 4, SIGNALS = 32 };

static void handler(int number) { (void)number; }

static int generate(float **input, float **label, bool *last, void *user_data) {
    int *count = (int *)user_data;
    input[0][0] = (float)(*count % 10) / 10;
    label[0][0] = 3 * input[0][0];
    *last = ++*count % 10 == 0;
    return 0;
}

static ml_train_model_h make(int *count, const char *buffering) {
    ml_train_model_h model;
    ml_train_layer_h layer;
    ml_train_optimizer_h sgd;
    ml_train_dataset_h data;
    assert(!ml_train_model_construct(&model));
    assert(!ml_train_layer_create(&layer, ML_TRAIN_LAYER_TYPE_FC));
    assert(!ml_train_layer_set_property(layer, "input_shape=1", "unit=1", NULL));
    assert(!ml_train_model_add_layer(model, layer));
    assert(!ml_train_optimizer_create(&sgd, ML_TRAIN_OPTIMIZER_TYPE_SGD));
    assert(!ml_train_optimizer_set_property(sgd, "learning_rate=0.1", NULL));
    assert(!ml_train_model_set_optimizer(model, sgd));
    assert(!ml_train_dataset_create(&data));
    assert(!ml_train_dataset_add_generator(data, ML_TRAIN_DATASET_MODE_TRAIN, generate, count));
    assert(!ml_train_dataset_set_property(data, buffering, NULL));
    assert(!ml_train_model_set_dataset(model, data));
    assert(!ml_train_model_compile(model, "loss=mse", "batch_size=4", "epochs=3", NULL));
    return model;
}

static char *loss_of(ml_train_model_h model) {
    char *loss;
    assert(!ml_train_model_get_summary(model, ML_TRAIN_SUMMARY_MODEL_TRAIN_LOSS, &loss));
    return loss;
}

/* These threads race to start Python, and whichever wins has ended before the later calls. */
static void *alone(void *name) {
    int count = 0;
    ml_train_layer_h layer;
    assert(!ml_error());
    assert(ml_train_layer_create_by_name(&layer, (char *)name) == ML_ERROR_INVALID_PARAMETER);
    ml_train_model_h model = make(&count, ((char *)name)[1] % 2 ? "buffer_size=1" : NULL);
    assert(!ml_train_model_run(model, "verbose=false", NULL));
    char *loss = loss_of(model);
    assert(!ml_train_model_destroy(model));
    assert(strstr(ml_error(), (char *)name));
    return loss;
}

static void *together(void *model) {
    assert(!ml_train_model_run(model, "verbose=false", NULL));
    return NULL;
}

int main(int argc, char **argv) {
    (void)argv;
    if (argc > 1) {
        signal(SIGINT, handler);
        setlocale(LC_ALL, "C.UTF-8");
    }
    signal(SIGTERM, handler);
    char *locale = strdup(setlocale(LC_ALL, NULL));
    struct sigaction before[SIGNALS], after;
    memset(before, 0, sizeof before);
    for (int i = 1; i < SIGNALS; i++) sigaction(i, NULL, &before[i]);

    pthread_t threads[THREADS];
    char names[THREADS][3] = {"#0", "#1", "#2", "#3"};
    void *losses[THREADS];
    if (argc > 1) free(alone(names[0])); /* Python treats its first thread apart */
    for (int i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, alone, names[i]);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], &losses[i]);
    for (int i = 1; i < THREADS; i++) assert(!strcmp((char *)losses[0], (char *)losses[i]));

    int counts[2] = {0, 0};
    ml_train_model_h shared = make(&counts[0], NULL), serial = make(&counts[1], NULL);
    for (int i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, together, shared);
    for (int i = 0; i < THREADS; i++) together(serial);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    assert(!strcmp(loss_of(shared), loss_of(serial)));

    printf("before\n");
    assert(!ml_train_model_run(serial, "epochs=1", NULL));
    printf("after\n");

    assert(!strcmp(locale, setlocale(LC_ALL, NULL)));
    for (int i = 1; i < SIGNALS; i++) {
        sigaction(i, NULL, &after);
        assert(after.sa_handler == before[i].sa_handler);
    }
    return 0;
}
