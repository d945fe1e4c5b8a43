// Plans and their streams.
#ifndef GRAPHSTATE_PLAN_HPP
#define GRAPHSTATE_PLAN_HPP

#include "reports.hpp"
#include "tensor.hpp"

namespace gs {

/// The memory that a prepared plan has for itself, and whether its runs will allocate none.
struct Prepared {
    int64_t bytes;
    bool is_allocation_free;
};

/// An output has `frames` frames along `axis` for every `fed`, and lags by at most `latency` of them. The axis is -1 if
/// the output has none for time.
struct Timing {
    int32_t axis;
    int64_t frames, fed, latency;
};

/// A computation on one state, with the memory to run it in. A warm run allocates nothing.
class Plan : public detail::Handle<gs_plan_destroy> {
public:
    /// Takes over a plan of the C API, whose runs are to give this many outputs.
    explicit Plan(gs_plan id, std::size_t outputs = 0) : Handle(id), outputs_(outputs) {}

    /// Later feeds and fetches are the keys of this signature.
    Plan &use_signature(const std::string &name) { return done(gs_plan_use_signature(id(), name.c_str())); }
    Plan &feed(const std::string &name) { return done(gs_plan_feed(id(), name.c_str())); }
    Plan &feed(Tensor tensor) { return done(gs_plan_feed_tensor(id(), tensor.id())); }
    Plan &fetch(const std::string &name) { return fetched(gs_plan_fetch(id(), name.c_str())); }
    Plan &fetch(Tensor tensor) { return fetched(gs_plan_fetch_tensor(id(), tensor.id())); }
    Plan &target(const std::string &name) { return done(gs_plan_target(id(), name.c_str())); }
    Plan &target(Tensor node) { return done(gs_plan_target_node(id(), node.id())); }
    Plan &set_threads(int32_t count) { return done(gs_plan_set_threads(id(), count)); }
    /// Stores large float32 weights as GS_FLOAT16, GS_BFLOAT16 or GS_INT8, which is faster and not exact.
    Plan &set_weights(int32_t dtype) { return done(gs_plan_set_weights(id(), dtype)); }
    /// Bounds the loop trips and the microseconds of each run. 0 means no bound.
    Plan &set_budget(int64_t trips, int64_t microseconds = 0) {
        return done(gs_plan_set_budget(id(), trips, microseconds));
    }

    /// Makes each run's `output` the next run's `input`, which starts as zeros or as `start`.
    Plan &feed_back(const std::string &output, const std::string &input) {
        return done(gs_plan_feed_back(id(), output.c_str(), input.c_str(), nullptr));
    }
    Plan &feed_back(const std::string &output, const std::string &input, const gs_view &start) {
        return done(gs_plan_feed_back(id(), output.c_str(), input.c_str(), &start));
    }
    /// Has a feed arrive in chunks along `axis`.
    Plan &stream(const std::string &feed, int32_t axis) { return done(gs_plan_stream(id(), feed.c_str(), axis)); }
    /// Bounds a value of the stream state that grows, for the next prepare.
    Plan &set_greatest_shape(const std::string &name, const Shape &shape) {
        return done(gs_plan_set_greatest_shape(id(), name.c_str(), shape.begin(), shape.rank()));
    }
    /// Compiles and allocates for inputs of these types, or for all whose open sizes are at most theirs.
    Prepared prepare(std::initializer_list<gs_view> inputs = {}) { return prepare(inputs.begin(), inputs.size()); }
    Prepared prepare(const gs_view *inputs, std::size_t count) { return prepared(gs_plan_prepare, inputs, count); }
    Prepared prepare_up_to(std::initializer_list<gs_view> inputs) {
        return prepare_up_to(inputs.begin(), inputs.size());
    }
    Prepared prepare_up_to(const gs_view *inputs, std::size_t count) {
        return prepared(gs_plan_prepare_up_to, inputs, count);
    }

    /// Runs once. The outputs are lent until the next run, and may be its inputs.
    Plan &run(std::initializer_list<gs_view> inputs = {}) { return run(inputs.begin(), inputs.size()); }
    Plan &run(const gs_view *inputs, std::size_t count) {
        return lent(gs_plan_run(id(), inputs, static_cast<int64_t>(count), outputs_.data(), detail::count(outputs_)));
    }
    /// Runs once, and copies the results into views of writable memory.
    void run_into(std::initializer_list<gs_view> inputs, std::initializer_list<gs_view> outputs) {
        unlent(gs_plan_run_into(id(), inputs.begin(), detail::count(inputs), outputs.begin(), detail::count(outputs)));
    }
    /// Ends a streamed sequence, and lends the frames that were waiting for its end.
    Plan &finish() { return lent(gs_stream_finish(id(), outputs_.data(), detail::count(outputs_))); }
    /// An output of the last run. It throws if that is not of type T, or unless run() or finish() has just lent it.
    template <class T> View<const T> output(std::size_t index = 0) const {
        if (outputs_.at(index).dtype == 0) throw Error(GS_ERROR_INVALID_ARGUMENT, "the plan has lent no outputs");
        return View<const T>(outputs_[index]);
    }
    const std::vector<gs_view> &outputs() const noexcept { return outputs_; }
    /// From any thread: ends the run in progress, which throws.
    void cancel() const { check(gs_plan_cancel(id())); }

    /// How an output follows the streamed feeds, once the plan is prepared or has run.
    Timing timing(int64_t output = 0) const {
        Timing timing{};
        check(gs_stream_timing(id(), output, &timing.axis, &timing.frames, &timing.fed, &timing.latency));
        return timing;
    }
    /// Takes the stream back to its start.
    Plan &reset() { return done(gs_stream_reset(id())); }
    /// The names in the stream state, whose values put() and get() treat as a State's do its variables.
    Names stream_state() const { return detail::names(gs_stream_list, id()); }
    TensorType type_of(const std::string &name) const { return detail::info(gs_stream_info, id(), name.c_str()); }
    Plan &put(const std::string &name, const gs_view &value) { return done(gs_stream_put(id(), name.c_str(), &value)); }
    template <class T> std::vector<T> get(const std::string &name) const {
        return detail::copy<T>(gs_stream_info, gs_stream_copy, id(), name.c_str());
    }

    /// Starts timing each step of the runs, from zero, or stops that.
    Plan &set_profiled(bool profiled = true) { return unlent(gs_plan_set_profiled(id(), profiled)); }
    Profile profile() const { return Profile(detail::result(gs_profile_create, id())); }
    /// What the plan computes from this many inputs; or from these, with the values of a run that changes nothing.
    Picture picture(int64_t input_count) const {
        return Picture(detail::result(gs_picture_of_plan, id(), input_count));
    }
    Picture picture_of_run(std::initializer_list<gs_view> inputs) const {
        return Picture(detail::result(gs_picture_of_run, id(), inputs.begin(), detail::count(inputs)));
    }

private:
    Plan &done(gs_status status) { return check(status), *this; }
    Plan &fetched(gs_status status) { return done(status).outputs_.emplace_back(), *this; }
    /// Ends a call that may have freed what the last run lent. One that finds the plan busy has done nothing.
    Plan &unlent(gs_status status) {
        if (status != GS_ERROR_BUSY) std::fill(outputs_.begin(), outputs_.end(), gs_view{});
        return done(status);
    }
    /// Ends a call that lends outputs if it succeeds.
    Plan &lent(gs_status status) { return status == GS_OK ? *this : unlent(status); }
    Prepared prepared(decltype(gs_plan_prepare) prepare, const gs_view *inputs, std::size_t count) {
        int64_t bytes = 0;
        int32_t allocation_free = 0;
        unlent(prepare(id(), inputs, static_cast<int64_t>(count), &bytes, &allocation_free));
        return {bytes, allocation_free != 0};
    }

    std::vector<gs_view> outputs_;
};

} // namespace gs

#endif
