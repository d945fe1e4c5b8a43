// The C API's conventions for ids, results and lists.
#ifndef GRAPHSTATE_DETAIL_HPP
#define GRAPHSTATE_DETAIL_HPP

#include <string>
#include <utility>
#include <vector>

#include "values.hpp"

namespace gs {

using Names = std::vector<std::string>;

namespace detail {

/// Owns an id. It can be moved, but not copied.
template <gs_status (*destroy)(int64_t)> class Handle {
public:
    explicit Handle(int64_t id) noexcept : id_(id) {}
    Handle(Handle &&other) noexcept : id_(other.release()) {}
    Handle &operator=(Handle &&other) noexcept {
        Handle old(std::exchange(id_, other.release()));
        return *this;
    }
    ~Handle() {
        if (id_ != 0) destroy(id_);
    }
    int64_t id() const noexcept { return id_; }
    /// Gives the id to the caller to destroy.
    int64_t release() noexcept { return std::exchange(id_, 0); }

private:
    int64_t id_;
};

/// What a C function writes through its last parameter.
template <class T = int64_t, class Function, class... Args> T result(Function function, Args... args) {
    T value{};
    check(function(args..., &value));
    return value;
}

/// The list that a C function writes through (buffer, capacity, length), with room for the NUL after text.
template <class List, class Function, class... Args> List list(Function function, Args... args) {
    int64_t capacity = result(function, args..., nullptr, int64_t{0}) + 1;
    List values(static_cast<std::size_t>(capacity), typename List::value_type{});
    values.resize(static_cast<std::size_t>(result(function, args..., values.data(), capacity)));
    return values;
}

template <class Values> int64_t count(const Values &values) { return static_cast<int64_t>(std::size(values)); }

/// The names that a C function lists.
template <class Function, class... Args> Names names(Function function, Args... args) {
    std::string text = list<std::string>(function, args...);
    Names names;
    for (std::size_t at = 0; at < text.size(); at += names.back().size() + 1) names.emplace_back(&text[at]);
    return names;
}

/// A C array of texts, which points into `names`.
inline std::vector<const char *> texts(const Names &names) {
    std::vector<const char *> texts;
    for (const std::string &name : names) texts.push_back(name.c_str());
    return texts;
}

/// The flag that a C function writes through its last parameter.
template <class Function, class... Args> bool flag(Function function, Args... args) {
    return result<int32_t>(function, args...) != 0;
}

/// The shape that a C function writes through (sizes, capacity, rank).
template <class Function, class... Args> std::optional<Shape> shape(Function function, Args... args) {
    int64_t sizes[GS_MAX_RANK];
    int64_t rank = result(function, args..., sizes, GS_MAX_RANK);
    return rank < 0 ? std::nullopt : std::optional(Shape(sizes, rank));
}

/// The type that a C function writes through (dtype, sizes, capacity, rank).
template <class Function, class... Args> TensorType type(Function function, Args... args) {
    TensorType type{};
    type.shape = shape(function, args..., &type.dtype);
    return type;
}

/// The type of a value, from one of the C functions whose names have `_info`.
template <class Info, class... Key> TensorType info(Info info, Key... key) {
    TensorType type{};
    int64_t bytes;
    type.shape = shape(info, key..., &type.dtype, &bytes);
    return type;
}

/// The elements of a value that one C function describes and another copies.
template <class T, class Info, class Copy, class... Key> std::vector<T> copy(Info info, Copy copy, Key... key) {
    static_assert(!std::is_same_v<T, gs_string>, "a copy of strings holds std::string");
    int32_t dtype;
    int64_t bytes, sizes[GS_MAX_RANK];
    int64_t rank = result(info, key..., &dtype, &bytes, sizes, GS_MAX_RANK);
    if (dtype != dtype_of<T>()) throw Error(GS_ERROR_DTYPE, "the value has dtype number " + std::to_string(dtype));
    // A vector of bool has no array of elements to copy to, and the text of strings follows their elements.
    using Plain = std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>;
    using Element = std::conditional_t<std::is_same_v<T, std::string>, gs_string, Plain>;
    std::vector<Element> buffer((static_cast<std::size_t>(bytes) + sizeof(Element) - 1) / sizeof(Element));
    check(copy(key..., buffer.data(), bytes));
    if constexpr (std::is_same_v<T, std::string>) {
        std::vector<std::string> texts;
        std::size_t count = Shape(sizes, rank).size();
        // Another thread may have put fewer strings since. Their text starts where their elements end.
        const char *end = count > 0 ? buffer[0].data : nullptr;
        for (std::size_t i = 0; i < count && reinterpret_cast<const char *>(&buffer[i]) != end; i++)
            texts.emplace_back(text(buffer[i]));
        return texts;
    } else if constexpr (std::is_same_v<T, bool>) return std::vector<bool>(buffer.begin(), buffer.end());
    else return buffer;
}

} // namespace detail

} // namespace gs

#endif
