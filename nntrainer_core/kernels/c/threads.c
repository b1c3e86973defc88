/* One pool of threads for all kernels.
 *
 * A kernel cuts its work into tasks by its arguments alone, and a task's result does not depend on
 * who runs it. So the pool is free to do what is quickest: the caller takes any task that no worker
 * has claimed, and a caller that finds the pool busy runs all of its own tasks itself. */
#define _POSIX_C_SOURCE 200809L
#define _DARWIN_C_SOURCE

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <time.h>

#include "internal.h"

/* Waking a sleeper takes tens of microseconds, which is more than many kernels do, and milliseconds
 * in a virtual machine whose host is busy. The late thread then makes the others fall asleep in
 * turn. So a wait spins for long while kernels are running, and otherwise just long enough to
 * bridge the Python between two calls. */
enum { BUSY_SPIN_NANOSECONDS = 20000000, IDLE_SPIN_NANOSECONDS = 500000 };
enum { SPINS_PER_YIELD = 64, WORKER_STACK_BYTES = 512 * 1024 };

/* Something that threads wait for: first by spinning, then asleep. */
struct event {
    bool (*happened)(void);
    pthread_cond_t wake;
    atomic_size_t sleepers;
};

static atomic_bool taken; /* Whoever sets this owns `job` and `workers` until clearing it. */
static size_t workers;
static struct { /* One cache line, since each that a worker fetches may take 0.25 microseconds. */
    _Alignas(LINE_BYTES) nnk_task task;
    const void *context;
    size_t tasks;
    atomic_size_t unclaimed, unfinished;
} job;
static atomic_size_t callers __attribute__((aligned(LINE_BYTES))); /* that are running kernels */

void nnk_work_begins(void) { callers++; }
void nnk_work_ends(void) { callers--; }

static bool has_work(void) { return job.unclaimed > 0; }
static bool is_finished_or_has_work(void) { return job.unfinished == 0 || has_work(); }

static pthread_mutex_t sleep_lock = PTHREAD_MUTEX_INITIALIZER;
static struct event work = {has_work, PTHREAD_COND_INITIALIZER, 0};
static struct event finish = {is_finished_or_has_work, PTHREAD_COND_INITIALIZER, 0};

static int64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

static bool spin_for(const struct event *event) {
    for (int i = 0; i < SPINS_PER_YIELD; i++) {
        if (event->happened()) return true;
#if defined(__x86_64__)
        __builtin_ia32_pause();
#elif defined(__aarch64__) || (defined(__arm__) && __ARM_ARCH >= 7)
        __asm__ volatile("yield");
#endif
    }
    return false;
}

static void wait_for(struct event *event) {
    if (spin_for(event)) return;
    int64_t start = nanoseconds(), now = start, last_busy = start;
    while (now - start < BUSY_SPIN_NANOSECONDS && now - last_busy < IDLE_SPIN_NANOSECONDS) {
        sched_yield(); /* With more threads than cores, the one we wait for may need this core. */
        if (spin_for(event)) return;
        now = nanoseconds();
        if (callers) last_busy = now;
    }
    /* A sleeper is counted before it looks, and `announce` counts after the change, so at least
     * one of the two sees the other and no wake-up is lost. */
    pthread_mutex_lock(&sleep_lock);
    event->sleepers++;
    while (!event->happened()) pthread_cond_wait(&event->wake, &sleep_lock);
    event->sleepers--;
    pthread_mutex_unlock(&sleep_lock);
}

static void announce(struct event *event, size_t wanted) {
    if (event->sleepers == 0) return;
    pthread_mutex_lock(&sleep_lock);
    size_t sleepers = smaller(wanted, event->sleepers);
    pthread_mutex_unlock(&sleep_lock);
    while (sleepers--) pthread_cond_signal(&event->wake);
}

/* `job` is read only between a claim and its finish, when its owner must still be waiting. */
static void run_unclaimed_tasks(void) {
    for (size_t left = job.unclaimed; left > 0; left = job.unclaimed) {
        if (!atomic_compare_exchange_weak(&job.unclaimed, &left, left - 1)) continue;
        job.task(job.context, job.tasks - left, job.tasks);
        if (--job.unfinished == 0) announce(&finish, 1);
    }
}

static void *worker(void *unused) {
    nnk_float_state_enter();
    for (;;) {
        wait_for(&work);
        run_unclaimed_tasks();
    }
    return unused;
}

/* A forked child has none of the parent's threads, and perhaps a lock that one of them held. */
static void forget_workers(void) {
    workers = 0; /* Clang 14 refuses a chain of assignments to atomic values. */
    callers = 0;
    job.unclaimed = 0;
    job.unfinished = 0;
    work.sleepers = 0;
    finish.sleepers = 0;
    pthread_mutex_init(&sleep_lock, NULL);
    pthread_cond_init(&work.wake, NULL);
    pthread_cond_init(&finish.wake, NULL);
    taken = false;
}

__attribute__((constructor)) static void watch_for_forks(void) {
    pthread_atfork(NULL, NULL, forget_workers);
}

/* If the system refuses a thread, those that exist do its share. */
static void hire(size_t wanted) {
    pthread_attr_t attributes;
    if (workers >= wanted || pthread_attr_init(&attributes) != 0) return;
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_attr_setstacksize(&attributes, WORKER_STACK_BYTES);

    /* Workers inherit this mask, which leaves every signal to the application's own threads. */
    sigset_t all, saved;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &saved);
    pthread_t thread;
    while (workers < wanted && pthread_create(&thread, &attributes, worker, NULL) == 0) workers++;
    pthread_sigmask(SIG_SETMASK, &saved, NULL);
    pthread_attr_destroy(&attributes);
}

bool nnk_try_parallel(nnk_task task, const void *context, size_t tasks) {
    if (tasks <= 1 || atomic_exchange(&taken, true)) return false;
    hire(tasks - 1);
    job.task = task;
    job.context = context;
    job.tasks = tasks;
    job.unfinished = tasks - 1;
    job.unclaimed = tasks - 1;
    announce(&work, tasks - 1);
    task(context, 0, tasks); /* Always ours, so that its data stays in this core's cache. */
    do {
        run_unclaimed_tasks();
        wait_for(&finish);
    } while (job.unfinished);
    taken = false;
    return true;
}

void nnk_parallel(nnk_task task, const void *context, size_t tasks) {
    if (nnk_try_parallel(task, context, tasks)) return;
    for (size_t i = 0; i < tasks; i++) task(context, i, tasks);
}

void nnk_add_task(void) {
    job.unfinished++;
    job.unclaimed++;
    announce(&work, 1);
    announce(&finish, 1);
}
