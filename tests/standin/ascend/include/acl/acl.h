/* Stand-in: ACL's main header. */
#pragma once

#include "acl_rt.h"

#pragma GCC visibility push(default)
#ifdef __cplusplus
extern "C" {
#endif

aclError aclInit(const char *configuration);
aclError aclFinalize(void);
const char *aclGetRecentErrMsg(void);
aclError aclrtGetVersion(int32_t *major, int32_t *minor, int32_t *patch);

#ifdef __cplusplus
}
#endif
#pragma GCC visibility pop
