#include "elementwise.metal"  // Not run on Apple hardware.

ELEMENTWISE(div, /)
