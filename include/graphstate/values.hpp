// Errors, dtypes, shapes and views.
#ifndef GRAPHSTATE_VALUES_HPP
#define GRAPHSTATE_VALUES_HPP

#include <algorithm>
#include <complex>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <iterator>
#include <numeric>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "../graphstate.h"

namespace gs {

/// What every failed call throws.
class Error : public std::runtime_error {
public:
    Error(gs_status status, const std::string &cause) : std::runtime_error(cause), status_(status) {}
    /// One of the GS_ERROR_ numbers.
    gs_status status() const noexcept { return status_; }

private:
    gs_status status_;
};

/// Throws unless a C call succeeded.
inline void check(gs_status status) {
    if (status != GS_OK) throw Error(status, gs_last_error());
}

/// The library's, as major.minor.patch.
inline std::string version() { return gs_version(); }

/// Sets whether the library may make machine code, for the whole process.
inline void set_jit_enabled(bool on) { check(gs_jit_set_enabled(on)); }

/// The dtype number of an element type.
template <class T> constexpr int32_t dtype_of() {
    using U = std::remove_cv_t<T>;
    constexpr int32_t of_signed[] = {GS_INT8, GS_INT16, GS_INT32, GS_INT64};
    constexpr int32_t of_unsigned[] = {GS_UINT8, GS_UINT16, GS_UINT32, GS_UINT64};
    if constexpr (std::is_same_v<U, bool>) return GS_BOOL;
    else if constexpr (std::is_same_v<U, gs_string> || std::is_same_v<U, std::string>) return GS_STRING;
    else if constexpr (std::is_same_v<U, float>) return GS_FLOAT32;
    else if constexpr (std::is_same_v<U, double>) return GS_FLOAT64;
    else if constexpr (std::is_same_v<U, std::complex<float>>) return GS_COMPLEX64;
    else if constexpr (std::is_same_v<U, std::complex<double>>) return GS_COMPLEX128;
    else {
        static_assert(std::is_integral_v<U> && sizeof(U) <= 8, "no dtype holds this type");
        constexpr int width = sizeof(U) == 8 ? 3 : sizeof(U) / 2;
        return std::is_signed<U>::value ? of_signed[width] : of_unsigned[width];
    }
}

/// The size of each axis, held without allocating. In a graph's types, -1 is a size that is not known.
class Shape {
public:
    // Only the first `rank_` sizes are ever read.
    // cppcheck-suppress uninitMemberVar
    Shape() noexcept : rank_(0) {}
    Shape(std::initializer_list<int64_t> sizes) : Shape(sizes.begin(), static_cast<int64_t>(sizes.size())) {}
    explicit Shape(const int64_t *sizes, int64_t rank) : rank_(static_cast<int32_t>(rank)) {
        if (rank < 0 || rank > GS_MAX_RANK) throw Error(GS_ERROR_SHAPE, "the rank is unknown, or too large");
        std::copy_n(sizes, rank, sizes_);
    }
    Shape(const Shape &other) noexcept { *this = other; }
    Shape &operator=(const Shape &other) noexcept {
        rank_ = other.rank_;
        for (int32_t axis = 0; axis < rank_; axis++) sizes_[axis] = other.sizes_[axis];
        return *this;
    }

    int32_t rank() const noexcept { return rank_; }
    const int64_t *begin() const noexcept { return sizes_; }
    const int64_t *end() const noexcept { return sizes_ + rank_; }
    int64_t operator[](int32_t axis) const noexcept { return sizes_[axis]; }
    /// The count of elements, if every size is known.
    std::size_t size() const noexcept {
        return std::accumulate(begin(), end(), std::size_t{1}, std::multiplies<std::size_t>());
    }
    friend bool operator==(const Shape &a, const Shape &b) {
        return std::equal(a.begin(), a.end(), b.begin(), b.end());
    }
    friend bool operator!=(const Shape &a, const Shape &b) { return !(a == b); }

private:
    int32_t rank_;
    int64_t sizes_[GS_MAX_RANK];
};

/// A dtype, which is 0 if it is not known, and a shape, unless the rank is not known.
struct TensorType {
    int32_t dtype;
    std::optional<Shape> shape;
};

/// A dense row-major tensor in memory that the view does not own. T is const unless the elements may be written.
template <class T> class View {
    static_assert(!std::is_same_v<std::remove_cv_t<T>, std::string>, "a view holds gs_string: use gs::strings");

public:
    View(T *data, const Shape &shape) noexcept : data_(data), shape_(shape) {}
    /// Throws unless the dtype is T's.
    explicit View(const gs_view &view) : data_(static_cast<T *>(view.data)), shape_(view.shape, view.rank) {
        if (view.dtype != dtype_of<T>()) {
            throw Error(GS_ERROR_DTYPE, "the tensor has dtype number " + std::to_string(view.dtype) + ", not " +
                                            std::to_string(dtype_of<T>()));
        }
    }
    /// The result points into this object for its shape.
    operator gs_view() const noexcept { return {data_, shape_.begin(), shape_.rank(), dtype_of<T>()}; }

    const Shape &shape() const noexcept { return shape_; }
    std::size_t size() const noexcept { return shape_.size(); }
    T *data() const noexcept { return data_; }
    T *begin() const noexcept { return data_; }
    T *end() const noexcept { return data_ + size(); }
    /// An element, by its row-major position.
    T &operator[](std::size_t position) const noexcept { return data_[position]; }

private:
    T *data_;
    Shape shape_;
};

/// A view of an array or a vector, whose elements must be as many as the shape holds.
template <class Values> auto view(Values &&values, const Shape &shape) {
    if (shape.size() != std::size(values)) throw Error(GS_ERROR_SHAPE, "the values do not fill the shape");
    return View(std::data(values), shape);
}

/// The same, of rank 1.
template <class Values> auto view(Values &&values) { return view(values, {static_cast<int64_t>(std::size(values))}); }

/// A view of one value, of rank 0. That of a temporary lasts to the end of the statement.
template <class T> auto scalar(T &&value) { return View(&value, Shape()); }

/// A view without elements, for preparing a plan.
template <class T> View<const T> type(const Shape &shape) noexcept { return {nullptr, shape}; }

/// An element of a tensor of strings, which points to `text`.
inline gs_string string(std::string_view text) noexcept { return {text.data(), static_cast<int64_t>(text.size())}; }

/// The elements for a view of strings. They point to `texts`, which are any that a std::string_view can show.
template <class Texts> std::vector<gs_string> strings(const Texts &texts) {
    std::vector<gs_string> elements;
    for (const auto &text : texts) elements.push_back(string(text));
    return elements;
}

/// The bytes of an element.
inline std::string_view text(gs_string element) noexcept {
    return {element.data, static_cast<std::size_t>(element.length)};
}

} // namespace gs

#endif
