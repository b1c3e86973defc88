#include "nntrainer_plugin.h"

extern const nn_type custom_pow, focal_loss, rnnt_loss;

NN_PLUGINS(&custom_pow, &focal_loss, &rnnt_loss)
