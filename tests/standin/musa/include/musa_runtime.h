// Stand-in. mcc includes the kernel language by itself.
#pragma once

#include "musa_runtime_api.h"

#ifndef __MUSACC__
#define __host__
#define __device__
#define __forceinline__ inline
#endif
