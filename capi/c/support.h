/* What the library's C offers its Python side. cffi reads this file too. */

/* Records the text for ml_error(), and returns the code. */
int nnc_fail(int code, const char *text);
/* Writes to the program's own stdout, so that its lines and ours stay in order. */
void nnc_print(const char *text);
/* A copy for the program to free(), or NULL. */
char *nnc_copy(const char *text);
/* Whether the interpreter is the library's own, and not one that the program was running. */
bool nnc_owns_python(void);

typedef struct {
    ml_train_datagen_cb generate;
    void *user_data;
    size_t inputs, labels;
    /* Each of these has an entry for each input, and then for each label. */
    float **starts;
    size_t *sample_floats;
    float **sample; /* room for the pointers that `generate` gets */
    bool last;
    int status;
} nnc_batch;

/* Fills up to `room` samples and returns how many. It stops at `last`, or at a status but 0. */
size_t nnc_fill(nnc_batch *batch, size_t room);
