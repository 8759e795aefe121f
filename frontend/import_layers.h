// The attention of each layer of a model, as its config defines it.
#pragma once

#include "frontend/import_config.h"

typedef enum { LAYER_GLOBAL, LAYER_WINDOW, LAYER_CHUNKS, LAYER_SPARSE, LAYER_TYPE_COUNT } LayerType;

// A value of 0 is a feature that the layer lacks. Counts are those of the whole model, not of one rank.
typedef struct {
  LayerType type;
  const char *type_origin;
  Sourced heads, kv_heads, head_dim, scale;
  Sourced span; // the window, the chunk or the number of selected keys
  Sourced softcap, alibi, divided_by_layer;
  Sourced latent_dim, rotary_dim, value_dim; // of latent attention; head_dim is then the expanded keys'
} Layer;

// Refuses the layer types and options that no description covers. It needs no family.
void check_model_features(Config *config);
// For a config without errors.
Layer *read_model_layers(Config *config, int *count);
bool layers_match(const Layer *a, const Layer *b);
