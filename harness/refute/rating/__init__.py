"""The blind human check: a packet for raters, a sealed key, and the verdict that their answers give."""
