/* The floating-point mode in which kernels run.
 *
 * Optimizer moments decay into denormals during a long run, and many processors take a hundred
 * cycles over each. The whole mode is set, not only the flush bits, so that a task gives the same
 * result on the caller's thread as on a worker. */
#include "internal.h"

#if defined(__x86_64__)
#include <xmmintrin.h>

enum { FLUSH_RESULTS = 0x8000, MASK_EXCEPTIONS = 0x1f80, FLUSH_INPUTS = 0x0040 };
enum { KERNEL_STATE = FLUSH_RESULTS | MASK_EXCEPTIONS | FLUSH_INPUTS };

static uint64_t current_state(void) { return _mm_getcsr(); }
void nnk_float_state_restore(uint64_t saved) { _mm_setcsr((unsigned)saved); }

#elif defined(__aarch64__)

enum { KERNEL_STATE = 1 << 24 }; /* FPCR.FZ */

/* The exception flags have a register of their own here, and take the state's upper half. */
static uint64_t current_state(void) {
    uint64_t mode, flags;
    __asm__ volatile("mrs %0, fpcr\n\tmrs %1, fpsr" : "=r"(mode), "=r"(flags));
    return flags << 32 | mode;
}

void nnk_float_state_restore(uint64_t saved) {
    __asm__ volatile("msr fpcr, %0\n\tmsr fpsr, %1" : : "r"(saved & UINT32_MAX), "r"(saved >> 32));
}

#elif defined(__arm__) && defined(__ARM_FP)

enum { KERNEL_STATE = 1 << 24 }; /* FPSCR.FZ */

static uint64_t current_state(void) {
    uint32_t state;
    __asm__ volatile("vmrs %0, fpscr" : "=r"(state));
    return state;
}

void nnk_float_state_restore(uint64_t saved) {
    __asm__ volatile("vmsr fpscr, %0" : : "r"((uint32_t)saved));
}

#else /* Standard C can choose the rounding, but has no way to flush denormals. */
#include <fenv.h>

enum { KERNEL_STATE = FE_TONEAREST };

static uint64_t current_state(void) { return (uint64_t)fegetround(); }
void nnk_float_state_restore(uint64_t saved) { fesetround((int)saved); }

#endif

uint64_t nnk_float_state_enter(void) {
    uint64_t saved = current_state();
    nnk_float_state_restore(KERNEL_STATE);
    return saved;
}
