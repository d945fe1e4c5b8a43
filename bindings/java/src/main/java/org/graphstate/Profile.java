package org.graphstate;

import java.util.Arrays;
import java.util.List;
import org.graphstate.c.CApi;

/** The time that a plan's runs had spent on each node when it was taken. It needs no closing. */
public final class Profile {
    /** The slowest is first. */
    public final List<Entry> entries;
    private final String table;

    Profile(long plan) {
        try (Handle taken = new Handle(created -> CApi.gs_profile_create(plan, created), CApi::gs_profile_destroy) {}) {
            Entry[] all = new Entry[(int) Results.number(taken, size -> CApi.gs_profile_size(taken.id, size))];
            Arrays.setAll(all, index -> new Entry(taken, index));
            entries = List.of(all);
            table = Results.text(taken, (text, room, length) -> CApi.gs_profile_text(taken.id, text, room, length));
        }
    }

    /** A table for people. */
    @Override
    public String toString() {
        return table;
    }

    /** The steps of one node, or of several that were fused. */
    public static final class Entry {
        /** None means copies that the library adds. */
        public final List<String> nodes;
        /** That of a loop or a branch leaves out the steps inside it. */
        public final long nanoseconds;
        /** How often the steps ran. */
        public final long calls;

        private Entry(Handle profile, int index) {
            long[] time = new long[1];
            calls = Results.number(profile, count -> CApi.gs_profile_entry(profile.id, index, time, count));
            nanoseconds = time[0];
            nodes = Results.names(
                    profile, (text, room, length) -> CApi.gs_profile_nodes(profile.id, index, text, room, length));
        }
    }
}
