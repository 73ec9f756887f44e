"""The tree kernel: the same predictions as a tree library gives, many times sooner."""
