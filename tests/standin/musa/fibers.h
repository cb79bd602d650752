// Stacks that take turns on one host thread.
#pragma once

#include <ucontext.h>

#include <cstddef>

namespace standin {

#ifdef __x86_64__

// swapcontext makes a system call, which would be most of a barrier's cost.
extern "C" void standin_switch_stack(void **left, void *entered);
asm(R"(
  .pushsection .text
  .type standin_switch_stack, @function
standin_switch_stack:
  .irp saved, rbx, rbp, r12, r13, r14, r15
  push %\saved
  .endr
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  .irp saved, r15, r14, r13, r12, rbp, rbx
  pop %\saved
  .endr
  ret
  .popsection
)");

struct Fiber {
  void *top;

  // `entry` must not return. The stack's end is a multiple of 16.
  void prepare(char *stack, size_t bytes, void (*entry)()) {
    void **end = reinterpret_cast<void **>(stack + bytes);
    end[-1] = nullptr;
    end[-2] = reinterpret_cast<void *>(entry);
    top = end - 8;
  }
  void switch_to(Fiber &next) { standin_switch_stack(&top, next.top); }
};

#else

struct Fiber {
  ucontext_t context;

  void prepare(char *stack, size_t bytes, void (*entry)()) {
    getcontext(&context);
    context.uc_stack.ss_sp = stack;
    context.uc_stack.ss_size = bytes;
    makecontext(&context, entry, 0);
  }
  void switch_to(Fiber &next) { swapcontext(&context, &next.context); }
};

#endif

} // namespace standin
