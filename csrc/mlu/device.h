// An opened device, and the CNNL handle of each queue.
#ifndef OPGRAPH_MLU_DEVICE_H
#define OPGRAPH_MLU_DEVICE_H

#include <mutex>
#include <vector>

#include "failure.h"

struct og_device {
  int index;
  // As the Python half gets them. An option that was not given is 0, or -1 for union_clusters.
  int64_t isa, clusters, cores_per_cluster, max_union_clusters, nram_bytes;
  int64_t enable_tf32, bang, tile, tasks, union_clusters;
  std::vector<og_attribute> properties;

  // For questions to CNNL at setup, when there is no queue. A handle serves one thread at a time.
  std::shared_ptr<void> planner;
  std::mutex planning;
};

namespace mlu {

cnnlHandle_t handle_of(cnrtQueue_t queue);

} // namespace mlu

#endif
