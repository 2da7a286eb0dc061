/* `anyverbs models`: how the models differ, worked out from the models themselves. */
#pragma once

/* Prints at most 80 columns. */
void comparison_print(void);
