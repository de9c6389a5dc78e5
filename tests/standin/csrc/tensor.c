#include "inner.h"

int revision(void) { return INNER_REVISION; }
