#pragma once

/*
 * Removes `path` and all below it, at any depth and whatever its modes. It follows no link, and detaches a mount
 * rather than entering it. An absent path is no error.
 */
void remove_tree(const char *path);
