/* Moving a run's arrays between the caller and a device, in one copy each way. */
#ifndef OPGRAPH_STAGING_H
#define OPGRAPH_STAGING_H

#include "executor.h"

/* Pack the feeds and states, and queue their copy before the compute stream's next work. */
og_status staging_upload(og_execution *execution);

/* Queue the copy of the results after the compute stream's work. */
og_status staging_download(og_execution *execution);

/* After the wait: look at the index checks, and if they pass, fill the caller's arrays. */
int staging_unpack(og_execution *execution);

#endif
