/* The native model: it runs whatever runs on a current adapter, and hides no bug that one shows. */
#pragma once

#include "model/model.h"

extern const struct model native_model;
