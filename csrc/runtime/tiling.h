/* Running several steps as tasks, by tiles of rows or by branches, on the backend's host threads.
 */
#ifndef OPGRAPH_TILING_H
#define OPGRAPH_TILING_H

#include "executor.h"

/* OG_FAILED if a kernel failed or the run was cancelled. No input has then been changed, so the
 * same steps can run one by one, which finds the first failure whatever the threads did. */
int run_in_tiles(og_execution *execution, const og_tiling *tiling);

#endif
