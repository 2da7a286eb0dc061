/* The list of models. */
#include "model/model.h"

#include "model/native/native.h"

const struct model *model_in_use(void)
{
    return &native_model;
}
