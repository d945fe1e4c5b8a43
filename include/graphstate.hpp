// libgraphstate for C++17: owning handles, exceptions, typed views, and operators that build graphs. It is a thin layer
// over graphstate.h, whose rules hold here too, and each handle's id() can be passed to any C function.
#ifndef GRAPHSTATE_HPP
#define GRAPHSTATE_HPP

#include "graphstate/custom.hpp"
#include "graphstate/state.hpp"
#include "graphstate/training.hpp"

#endif
