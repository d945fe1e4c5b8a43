package org.graphstate;

import java.nio.file.Path;
import java.util.function.ToIntFunction;
import org.graphstate.c.CApi;

/** A graph as it was drawn, which later edits do not change. */
public final class Picture extends Handle {
    /** GraphML with yEd's styling, or Graphviz's language. */
    public enum Format {
        GRAPHML(CApi.GS_PICTURE_GRAPHML),
        DOT(CApi.GS_PICTURE_DOT);

        private final int code;

        Format(int code) {
            this.code = code;
        }
    }

    Picture(Handle source, ToIntFunction<long[]> create) {
        super(source, create, CApi::gs_picture_destroy);
    }

    /** Another, in which this many levels of groups are open and each group below them is one box. */
    public Picture cut(int depth) {
        return new Picture(this, created -> CApi.gs_picture_cut(id, depth, created));
    }

    /** The picture as text. */
    public String text(Format format) {
        return Results.text(this, (text, room, length) -> CApi.gs_picture_text(id, format.code, text, room, length));
    }

    /** Writes the picture, and replaces the file in one step. */
    public void write(Format format, Path path) {
        check(CApi.gs_picture_write_file(id, format.code, path.toString()));
    }
}
