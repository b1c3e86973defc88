/* Train the model of an INI file on the data that it names, and save the weights.
 *
 *     cc examples/c/from_ini.c $(nntrainer config --cflags --libs) -o build/from_ini
 *     build/from_ini examples/mnist/lenet.ini build/mnist/lenet.bin "epochs=3 | threads=1"
 */
#include <nntrainer.h>
#include <stdio.h>
#include <stdlib.h>

static void check(int status) {
    if (status != ML_ERROR_NONE) {
        fprintf(stderr, "%s: %s\n", ml_strerror(status), ml_error());
        exit(1);
    }
}

int main(int argc, char **argv) {
    if (argc != 3 && argc != 4) {
        fprintf(stderr, "usage: %s MODEL.ini WEIGHTS.bin [PROPERTIES]\n", argv[0]);
        return 2;
    }
    ml_train_model_h model;
    check(ml_train_model_construct_with_conf(argv[1], &model));
    check(ml_train_model_compile(model, argv[3], NULL)); /* argv ends in NULL too */

    char *summary;
    check(ml_train_model_get_summary(model, ML_TRAIN_SUMMARY_MODEL, &summary));
    fputs(summary, stdout);
    free(summary);

    check(ml_train_model_run(model, NULL));
    check(ml_train_model_save(model, argv[2], ML_TRAIN_MODEL_FORMAT_BIN));
    check(ml_train_model_destroy(model));
    return 0;
}
