// How tests steer and watch a stand-in, whatever its vendor. control.py documents each function.
// Returned text has one item a line, and lasts until the thread's next call.
#pragma once

#include <cstdint>

#pragma GCC visibility push(default)
extern "C" {
void standin_reset();
void standin_set(const char *name, const char *value);
void standin_fail_call(const char *name, int64_t nth);
const char *standin_failed_call();
void standin_fault_kernel(int64_t nth);
const char *standin_calls();
void standin_clear_calls();
const char *standin_violations();
const char *standin_live_handles();
int64_t standin_device_bytes(int device);
int64_t standin_pinned_bytes();
}
#pragma GCC visibility pop
