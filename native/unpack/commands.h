#pragma once

#include <stddef.h>

// Layers are given the lowest first.
void extract_layer(const char *target, char **lowers, size_t lower_count);
void merge_layers(const char *target, char **layers, size_t layer_count);
