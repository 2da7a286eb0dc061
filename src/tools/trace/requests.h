/* Following each work request from its post, through its completion, to the poll that returns it.
 */
#pragma once

void requests_follow(void);
