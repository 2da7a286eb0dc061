/* The models, each defined in its own folder. */
#pragma once

#include "model/model.h"

extern const struct model native_model, mlx4_model, cxgb4_model, ehca_model, pvrdma_model,
    rdmavt_model;

bool model_has_link_layer(const struct model *model, enum link_layer_choice wanted);
