// Pictures and profiles.
#ifndef GRAPHSTATE_REPORTS_HPP
#define GRAPHSTATE_REPORTS_HPP

#include "detail.hpp"

namespace gs {

/// A graph as it was drawn. A format is GS_PICTURE_GRAPHML or GS_PICTURE_DOT.
class Picture : public detail::Handle<gs_picture_destroy> {
public:
    using Handle::Handle;
    /// Another, in which `depth` levels of groups are open and each group below them is one box.
    Picture cut(int64_t depth) const { return Picture(detail::result(gs_picture_cut, id(), depth)); }
    std::string text(int32_t format) const { return detail::list<std::string>(gs_picture_text, id(), format); }
    void write_file(int32_t format, const std::string &path) const {
        check(gs_picture_write_file(id(), format, path.c_str()));
    }
};

/// The time that a plan's runs had spent on each node when it was taken.
class Profile : public detail::Handle<gs_profile_destroy> {
public:
    /// Several nodes were fused; none means copies that the library adds.
    struct Entry {
        Names nodes;
        int64_t nanoseconds, calls;
    };

    using Handle::Handle;
    /// The slowest is first.
    std::vector<Entry> entries() const {
        std::vector<Entry> entries;
        for (int64_t index = 0, size = detail::result(gs_profile_size, id()); index < size; index++) {
            Entry &entry = entries.emplace_back(Entry{detail::names(gs_profile_nodes, id(), index), 0, 0});
            check(gs_profile_entry(id(), index, &entry.nanoseconds, &entry.calls));
        }
        return entries;
    }
    /// A table for people.
    std::string text() const { return detail::list<std::string>(gs_profile_text, id()); }
};

} // namespace gs

#endif
