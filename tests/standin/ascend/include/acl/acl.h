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

#ifdef __cplusplus
}
#endif
#pragma GCC visibility pop
