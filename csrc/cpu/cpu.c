#include "cpu.h"

/* Handing work to a spinning thread and collecting it costs a few thousand cycles. */
enum { CYCLES_PER_THREAD = 12000 };

int threads_for(const og_device *device, double cycles) {
  double worth = cycles / CYCLES_PER_THREAD;
  return worth >= device->threads ? device->threads : worth < 1 ? 1 : (int)worth;
}
