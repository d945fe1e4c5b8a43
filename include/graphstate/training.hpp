// Gradients and optimisers.
#ifndef GRAPHSTATE_TRAINING_HPP
#define GRAPHSTATE_TRAINING_HPP

#include "tensor.hpp"

namespace gs {

/// How a training step changes variables. Its fields start as TensorFlow's defaults for one of the GS_OPTIMISER_ kinds.
class Optimiser : public gs_optimiser {
public:
    Optimiser(int32_t kind, Tensor rate) : gs_optimiser(), state_(rate.state()) {
        check(gs_optimiser_init(kind, rate.id(), this));
    }
    /// A node that moves these variables, or the trainable ones, one step towards a lower sum of `loss`.
    Tensor minimise(Tensor loss, const Tensors &variables = {}) const {
        std::vector<gs_tensor> ids = detail::ids(variables);
        return Tensor(state_, detail::result(gs_minimise, state_, this, loss.id(), ids.data(), detail::count(ids)));
    }
    /// A node that applies each of `gradients` to its variable.
    Tensor apply(const Tensors &gradients, const Tensors &variables) const {
        if (gradients.size() != variables.size())
            throw Error(GS_ERROR_INVALID_ARGUMENT, "each variable needs one gradient");
        return Tensor(state_, detail::result(gs_apply_gradients, state_, this, detail::ids(gradients).data(),
                                             detail::ids(variables).data(), detail::count(variables)));
    }

private:
    gs_state state_;
};

/// That of the sum of all the elements of `ys`, times their weights if any are given, with respect to each of `xs`.
inline Tensors gradients(const Tensors &ys, const Tensors &xs, const Tensors &weights = {}) {
    if (xs.empty()) return {};
    if (!weights.empty() && weights.size() != ys.size())
        throw Error(GS_ERROR_INVALID_ARGUMENT, "each of the ys needs one weight");
    std::vector<gs_tensor> made(xs.size());
    check(gs_gradients(xs[0].state(), detail::ids(ys).data(), weights.empty() ? nullptr : detail::ids(weights).data(),
                       detail::count(ys), detail::ids(xs).data(), detail::count(xs), made.data()));
    return Tensor::of(xs[0].state(), made);
}

/// Brings tensors within a limit, in the way of one of the GS_CLIP_ numbers.
inline Tensors clip(int32_t kind, double limit, const Tensors &tensors) {
    if (tensors.empty()) return {};
    std::vector<gs_tensor> made(tensors.size());
    check(gs_clip(tensors[0].state(), kind, limit, detail::ids(tensors).data(), detail::count(tensors), made.data()));
    return Tensor::of(tensors[0].state(), made);
}

/// rate * factor ^ (step / steps). With `staircase`, the exponent is rounded down.
inline Tensor exponential_decay(Tensor rate, Tensor step, int64_t steps, double factor, bool staircase = false) {
    gs_state state = rate.state();
    return Tensor(state, detail::result(gs_exponential_decay, state, rate.id(), step.id(), steps, factor, staircase));
}

} // namespace gs

#endif
