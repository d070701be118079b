// Runs a grid on the CPU: one block at a time, and each of its threads as a fiber that runs until
// the next barrier.
//
// Kernels are built with g++'s sanitizers but without their libraries. So they call the functions
// here before every load and store, and at undefined arithmetic. Any two accesses whose order CUDA
// leaves open are a fault, whichever order they had here.
#undef _FORTIFY_SOURCE  // it forbids jumps between stacks
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <ucontext.h>

namespace {

constexpr unsigned MOST_THREADS = 1024;
// Not a multiple of the page size, or the tops of all stacks would compete for one cache set.
constexpr size_t STACK = (256 << 10) + 192;
constexpr int RETURNED = -1;

// Phases count from 1 through a launch. A new one starts with each block and after each barrier.
struct Access { unsigned phase, thread; };
struct History { Access write, read; };
enum Kind : long { CONSTANT, GLOBAL, SHARED };
struct Region { char* start; size_t size; Kind kind; History* history; };

char stacks[MOST_THREADS][STACK] __attribute__((aligned(64)));
jmp_buf scheduler, fibers[MOST_THREADS];
bool alive[MOST_THREADS];
int stopped_at[MOST_THREADS];
// A shuffle stops all threads as a barrier does, but it orders no access to memory.
bool is_shuffling;
unsigned long long offered[2][MOST_THREADS];
unsigned turn;

void (*entry)(void**);
void** arguments;
Region *regions, *regions_end;
unsigned block, thread, phase, first_phase;
char fault[512];

[[noreturn]] void fail(const char* format, ...) {
  int used = snprintf(fault, sizeof fault, "thread %u of block %u ", thread, block);
  va_list values;
  va_start(values, format);
  vsnprintf(fault + used, sizeof fault - used, format, values);
  va_end(values);
  _longjmp(scheduler, 1);
}

void stop(int line) {
  stopped_at[thread] = line;
  if (!_setjmp(fibers[thread])) _longjmp(scheduler, 1);
}

void fiber() {
  for (;;) {
    entry(arguments);
    stop(RETURNED);
  }
}

// ucontext only starts a fiber, since it makes a system call for each switch.
void resume() {
  if (_setjmp(scheduler)) return;
  if (alive[thread]) _longjmp(fibers[thread], 1);
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack = {stacks[thread], 0, STACK};
  makecontext(&context, fiber, 0);
  alive[thread] = true;
  setcontext(&context);
}

bool run_block(unsigned threads) {
  first_phase = phase + 1;
  is_shuffling = false;
  do {
    phase += !is_shuffling, turn ^= 1, is_shuffling = false;
    for (thread = 0; thread < threads; thread++) {
      resume();
      if (!*fault && stopped_at[thread] != stopped_at[0])
        snprintf(fault, sizeof fault,
                 "a barrier diverges in block %u: threads 0 and %u stop at lines %d and %d "
                 "(%d is the end)", block, thread, stopped_at[0], stopped_at[thread], RETURNED);
      if (*fault) return false;
    }
  } while (stopped_at[0] != RETURNED);
  return true;
}

Region& region_of(char* address, size_t size, const char* doing) {
  Region* nearest = regions;
  for (Region* r = regions; r < regions_end; r++) {
    if (address >= r->start && address + size <= r->start + r->size) {
      if (size_t(address) % size) fail("%s %zu bytes at a misaligned address", doing, size);
      return *r;
    }
    if (labs(address - r->start) < labs(address - nearest->start)) nearest = r;
  }
  fail("%s out of bounds, at byte %ld of an array of %zu", doing, address - nearest->start,
       nearest->size);
}

// Whether nothing orders an earlier access before the running thread's.
bool is_unordered(Access earlier, Kind kind) {
  if (earlier.phase == phase) return earlier.thread != thread;
  return kind == GLOBAL && earlier.phase && earlier.phase < first_phase;
}

void check(char* address, size_t size, bool writes) {
  if (size_t(address - stacks[thread]) < STACK) return;
  const char* doing = writes ? "writes" : "reads";
  Region& r = region_of(address, size, doing);
  if (r.kind == CONSTANT) {
    if (writes) fail("writes to a const array");
    return;
  }
  if (!r.history) r.history = static_cast<History*>(calloc(r.size, sizeof(History)));
  const size_t offset = address - r.start, unit = size < 4 ? size : 4;
  for (size_t i = offset; i < offset + size; i += unit) {
    History& past = r.history[i];
    const bool was_read = is_unordered(past.read, r.kind);
    if (is_unordered(past.write, r.kind) || (writes && was_read))
      fail("%s byte %zu of %s memory in a race", doing, offset,
           r.kind == SHARED ? "shared" : "global");
    if (!writes && r.kind == SHARED && past.write.phase < first_phase)
      fail("reads byte %zu of shared memory that its block has not written", offset);
    if (writes) past.write = {phase, thread};
    else if (!was_read) past.read = {phase, thread};
  }
}

}  // namespace

struct Index { unsigned x; };
struct Place { const char* file; unsigned line; };

extern "C" {

// Gives what went wrong, or an empty text.
const char* shim_launch(void (*kernel)(void**), void** values, unsigned blocks, unsigned threads,
                        Region* memory, unsigned count) {
  entry = kernel, arguments = values, regions = memory, regions_end = memory + count;
  phase = 0, *fault = 0;
  for (block = 0; block < blocks && run_block(threads); block++) {}
  for (Region* r = regions; r < regions_end; r++) free(r->history);
  if (*fault)
    for (bool& is_alive : alive) is_alive = false;
  return fault;
}

Index shim_thread() { return {thread}; }
Index shim_block() { return {block}; }
void shim_barrier(int line) { stop(line); }

unsigned long long shim_shuffle(unsigned long long bits, int lane, int line) {
  offered[turn][thread] = bits, is_shuffling = true;
  stop(line);
  return offered[turn ^ 1][thread / 32 * 32 + lane % 32];
}

unsigned atomicOr(unsigned* address, unsigned bits) {
  region_of(reinterpret_cast<char*>(address), sizeof bits, "updates");
  const unsigned old = *address;
  *address |= bits;
  return old;
}

void __tsan_init() {}
#define ACCESSES(size) \
  void __tsan_read##size(char* address) { check(address, size, false); } \
  void __tsan_write##size(char* address) { check(address, size, true); }
ACCESSES(1) ACCESSES(2) ACCESSES(4) ACCESSES(8) ACCESSES(16)
// These are for whole arrays and structs, which only a thread's own may be.
void __tsan_read_range(char* address, size_t size) { check(address, size, false); }
void __tsan_write_range(char* address, size_t size) { check(address, size, true); }

#define UNDEFINED(what) \
  void __ubsan_handle_##what(Place* at) { fail("meets " #what " in line %u", at->line); }
UNDEFINED(add_overflow) UNDEFINED(sub_overflow) UNDEFINED(mul_overflow) UNDEFINED(negate_overflow)
UNDEFINED(divrem_overflow) UNDEFINED(shift_out_of_bounds) UNDEFINED(out_of_bounds)
UNDEFINED(float_cast_overflow)

}
