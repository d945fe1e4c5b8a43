// Custom ops.
#ifndef GRAPHSTATE_CUSTOM_HPP
#define GRAPHSTATE_CUSTOM_HPP

#include <memory>

#include "detail.hpp"

namespace gs {

/// Gives the type of an output, with its whole shape, for inputs of these types, whose `data` is null.
using ShapeRule = std::function<TensorType(const gs_view *inputs, int64_t output)>;
/// Fills `buffers[i]`, which `outputs[i]` describes.
using Compute = std::function<void(const gs_view *inputs, const gs_view *outputs, void *const *buffers)>;

/// Adds an op for the whole process, as gs_op_register does. A function that throws fails the call that reached it.
inline void register_op(const char *name, int64_t input_count, int64_t output_count, ShapeRule rule, Compute compute) {
    using Functions = std::pair<ShapeRule, Compute>;
    gs_shape_rule call_rule = [](void *user, const gs_view *inputs, int64_t output, int32_t *dtype, int64_t *sizes,
                                 int32_t *rank) -> int32_t {
        try {
            TensorType type = static_cast<Functions *>(user)->first(inputs, output);
            *dtype = type.dtype;
            *rank = type.shape.value().rank();
            std::copy(type.shape->begin(), type.shape->end(), sizes);
            return 0;
        } catch (...) {
            return 1;
        }
    };
    gs_compute call = [](void *user, const gs_view *inputs, const gs_view *outputs, void *const *buffers) -> int32_t {
        try {
            static_cast<Functions *>(user)->second(inputs, outputs, buffers);
            return 0;
        } catch (...) {
            return 1;
        }
    };
    auto functions = std::make_unique<Functions>(std::move(rule), std::move(compute));
    check(gs_op_register(name, input_count, output_count, call_rule, call, functions.get()));
    // The library keeps them until the process ends.
    (void)functions.release();
}

} // namespace gs

#endif
