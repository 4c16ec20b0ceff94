/* Lets the cgroup open as `folder` use only the spec's `allow-device` entries. */
#pragma once

#include "base/spec.h"

void filter_devices_v1(const struct spec *spec, int folder);
void filter_devices_v2(const struct spec *spec, int folder);
