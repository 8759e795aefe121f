// Draws a mask and its tiles: queries go down and keys across. A large mask is sampled.
#pragma once

#include "tools/attnc/mask_map.h"

void draw_mask_text(const MaskMap *map, FILE *stream);
void draw_mask_svg(const MaskMap *map, FILE *stream);
