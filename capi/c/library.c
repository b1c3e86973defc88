/* Starts Python on the first call, and passes every call on to it.
 *
 * One build serves every Python from 3.11 on, so only the stable ABI is used. That rules out
 * PyConfig, and leaves the older switches, which the stable ABI keeps for good.
 */
#define Py_LIMITED_API 0x030b0000
#include <Python.h>

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <locale.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
PyAPI_FUNC(void) Py_SetProgramName(const wchar_t *name);
PyAPI_DATA(int) Py_UTF8Mode;

/* cffi guards its start with a spin lock inside PyCapsule_Type, in a field that it picks when it
 * is compiled. From 3.12 on, Python itself writes to the field picked for 3.11, and the lock never
 * opens. pthread_once guards the start here, so cffi gets a lock that nobody else knows. */
typedef struct {
    void *unused;
} PyBufferProcs;
static struct {
    int tp_version_tag;
    unsigned long tp_flags;
    PyBufferProcs *tp_as_buffer;
} private_lock;
#define PyCapsule_Type private_lock
#include "binding.inc"
#undef PyCapsule_Type

/* nntrainer.h defines it in a program that is compiled with NNTRAINER_PYTHON. */
extern unsigned char nntrainer_python[] __attribute__((weak, visibility("default")));

static bool owns_python;
static char start_failure[PATH_MAX + 512];

bool nnc_owns_python(void) { return owns_python; }

/* The program's choice, or else the nearest bin/pythonX.Y above the library's real file. */
static bool find_python(char path[PATH_MAX]) {
    if (nntrainer_python) {
        snprintf(path, PATH_MAX, "%s", (const char *)nntrainer_python);
        return access(path, F_OK) == 0;
    }
    char folder[PATH_MAX], *slash;
    Dl_info self;
    snprintf(path, PATH_MAX, "any folder above the library");
    if (!dladdr(&owns_python, &self) || !realpath(self.dli_fname, folder)) return false;
    while ((slash = strrchr(folder, '/'))) {
        char candidate[PATH_MAX];
        *slash = 0;
        int length = snprintf(candidate, PATH_MAX, "%s/bin/python%lu.%lu", folder, Py_Version >> 24,
                              (Py_Version >> 16) & 0xff);
        if (length < PATH_MAX && access(candidate, F_OK) == 0) return strcpy(path, candidate);
    }
    return false;
}

/* The first import of _signal takes SIGINT if nobody has it, whatever Py_InitializeEx was told. */
static void give_back_interrupts(const struct sigaction *before) {
    PyObject *module = PyImport_ImportModule("_signal");
    if (module && before->sa_handler == SIG_DFL) {
        Py_XDECREF(PyObject_CallMethod(module, "signal", "ii", SIGINT, 0));
        sigaction(SIGINT, before, NULL);
    }
    Py_XDECREF(module);
    PyErr_Clear();
}

static void start_python(const char *executable) {
    /* Extension modules look for Python's symbols in the global scope, where they are not if the
     * program came to this library through dlopen. */
    Dl_info python;
    if (dladdr(&Py_Version, &python))
        dlopen(python.dli_fname, RTLD_LAZY | RTLD_GLOBAL | RTLD_NOLOAD);

    Py_UTF8Mode = 1; /* so that Python has no use for the locale */
    /* From 3.12 on, that switch does not reach Py_DecodeLocale before the start. */
    locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0), own = uselocale(utf8);
    Py_SetProgramName(Py_DecodeLocale(executable, NULL));
    uselocale(own);
    if (utf8) freelocale(utf8);

    struct sigaction interrupt;
    sigaction(SIGINT, NULL, &interrupt);
    char *locale = strdup(setlocale(LC_CTYPE, NULL));
    Py_InitializeEx(0);
    if (locale) setlocale(LC_CTYPE, locale);
    free(locale);
    give_back_interrupts(&interrupt);
    owns_python = true;
    PyEval_SaveThread();
}

static void start(void) {
    char python[PATH_MAX] = "the program's own Python";
    if (!Py_IsInitialized()) {
        if (!find_python(python)) {
            snprintf(start_failure, sizeof start_failure,
                     "found no Python at %s. Compile the program again, with the flags of "
                     "'nntrainer config --cflags --libs'.", python);
            return;
        }
        start_python(python);
    }
    /* The code that cffi runs at its start reports a failure through nnc_fail. */
    if (cffi_start_python() != 0 || ml_error())
        snprintf(start_failure, sizeof start_failure, "nntrainer-core does not start in %s: %.400s",
                 python, ml_error() ? ml_error() : "cffi cannot be imported");
}

static int started(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start);
    return start_failure[0] ? nnc_fail(ML_ERROR_UNKNOWN, start_failure) : ML_ERROR_NONE;
}

/* The arguments up to and with their NULL, for the caller to free. */
static int collect(va_list arguments, const char ***listed) {
    va_list counting;
    size_t count = 1;
    va_copy(counting, arguments);
    while (va_arg(counting, const char *)) count++;
    va_end(counting);
    if (!(*listed = malloc(count * sizeof **listed)))
        return nnc_fail(ML_ERROR_OUT_OF_MEMORY, "there is no memory for the list of properties");
    for (size_t i = 0; i < count; i++) (*listed)[i] = va_arg(arguments, const char *);
    return ML_ERROR_NONE;
}

/* The bodies of the header's functions. `call` may use `properties`, the list of its `...`. */
#define FORWARD(call)                                                                              \
    int status = started();                                                                        \
    return status ? status : call;

#define FORWARD_LIST(last_parameter, call)                                                         \
    const char **properties = NULL;                                                                \
    va_list arguments;                                                                             \
    va_start(arguments, last_parameter);                                                           \
    int status = collect(arguments, &properties);                                                  \
    va_end(arguments);                                                                             \
    if (!status) status = started();                                                               \
    if (!status) status = call;                                                                    \
    free(properties);                                                                              \
    return status;

#include "functions.inc"
