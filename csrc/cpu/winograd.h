/* The two ways of the "convolution" kernel. */
#ifndef OPGRAPH_CPU_WINOGRAD_H
#define OPGRAPH_CPU_WINOGRAD_H

#include "cpu.h"

/* It does not look at the batch, so an image's result does not depend on the others. */
bool suits_winograd(const og_node *node);

og_status setup_winograd(const og_device *device, const og_node *node, og_kernel **kernel);
og_status setup_direct_convolution(const og_device *device, const og_node *node,
                                   og_kernel **kernel);

#endif
